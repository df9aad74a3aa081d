"""Computes what a chain of elementwise operators gives for each of the 256 values of its one 8-bit input."""

from typing import Any, NamedTuple

import numpy as np
from tosa.RoundingMode import RoundingMode

from toolchain.tosa.graph import INTEGERS, Block, Operator, Tensor

LEVELS = np.arange(-128, 128)[:, None]
_BINARY = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}
_LINEAR = ("RESCALE", "ADD", "SUB", "MUL", "RESHAPE")


class Chain(NamedTuple):
    """Its constants are single values, or have one for each channel."""

    source: Tensor
    operators: list[Operator]
    """They are in order, and those of the constants are among them."""

    @classmethod
    def ending_in(cls, block: Block, tensor: Tensor) -> "Chain | None":
        """It goes back only as far as the nearest 8-bit tensor."""
        operators: dict[Operator, None] = {}
        sources: set[Tensor] = set()

        def visit(own: Tensor) -> bool:
            if own.data is not None or (own is not tensor and own.dtype == "INT8" and not block.is_constant(own)):
                sources.update([own] if own.data is None else [])
                return True
            if (writer := block.writer(own)) is None or not _is_computable(block, writer):
                return False
            is_known = writer in operators or all(map(visit, writer.inputs))
            operators[writer] = None
            return is_known and len(sources) < 2

        if tensor.dtype != "INT8" or not tensor.shape or not visit(tensor) or len(sources) != 1:
            return None
        (source,) = sources
        return cls(source, list(operators)) if source.shape == tensor.shape else None

    def then(self, later: "Chain") -> "Chain":
        return Chain(self.source, list(dict.fromkeys(self.operators + later.operators)))

    @property
    def is_linear(self) -> bool:
        return all(operator.kind in _LINEAR for operator in self.operators)

    def results(self, levels: np.ndarray = LEVELS) -> np.ndarray:
        """A row for each level, with one column or one for each channel. Floats are neither rounded nor clipped."""
        values = {self.source: levels}
        for operator in self.operators:
            given = [
                values[one] if one.data is None else one.values.astype(np.int64).ravel() for one in operator.inputs
            ]
            values[operator.output] = _computed(operator, given)
        return values[self.operators[-1].output]


def _is_computable(block: Block, operator: Operator) -> bool:
    if not all(tensor.dtype in (*INTEGERS, "SHAPE") for tensor in (*operator.inputs, *operator.outputs)):
        return False
    fixed = all(tensor.data is not None for tensor in operator.inputs[1:])
    match operator.kind:
        case "RESCALE":
            fields = operator.fields
            is_signed = not (fields.get("InputUnsigned") or fields.get("OutputUnsigned"))
            return fixed and is_signed and fields["RoundingMode"] == RoundingMode.SINGLE_ROUND
        case "CLAMP" | "TABLE":
            return fixed and operator.inputs[0].dtype == "INT8"
        case "RESHAPE":
            return block.is_constant(operator.output)
        case "MUL" if operator.inputs[2].data is None or operator.inputs[2].values.any():
            return False
    constants = filter(block.is_constant, operator.inputs[:2])
    return operator.kind in _BINARY and all(tensor.size == (1, *tensor.shape)[-1] for tensor in constants)


def _computed(operator: Operator, given: list[Any]) -> np.ndarray:
    x, limits = given[0], np.iinfo(INTEGERS[operator.output.dtype])
    match operator.kind:
        case "RESCALE":
            multiplier, shift, before, after = given[1:]
            if x.dtype.kind == "f":
                return np.asarray((x - before) * multiplier / 2.0**shift + after)
            return np.asarray(
                np.clip((((x - before) * multiplier + (1 << shift - 1)) >> shift) + after, limits.min, limits.max)
            )
        case "CLAMP":
            return np.asarray(np.clip(x, *(operator.fields[name][:1].view(np.int8) for name in ("MinVal", "MaxVal"))))
        case "TABLE":
            return np.asarray(given[1][x + 128])
        case "RESHAPE":
            return np.asarray(x)
    result = _BINARY[operator.kind](x, given[1])
    return np.asarray(result if result.dtype.kind == "f" else result.astype(limits.dtype).astype(np.int64))
