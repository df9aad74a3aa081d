"""Operators whose integers the NPU, as Vela sets it up, does not compute as TOSA defines them."""

import numpy as np

from toolchain.rules import U55, U85
from toolchain.tosa import barriers
from toolchain.tosa.graph import INTEGERS, Block, Operator, Tensor
from toolchain.tosa.sites import between, workaround

_LONGEST_SUM = 65536
_TAKE_A_RESCALE = (
    *("MAX_POOL2D", "AVG_POOL2D", "NEGATE", "CAST", "SELECT"),
    *("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "BITWISE_NOT"),
    *("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT", "ARITHMETIC_RIGHT_SHIFT"),
)


def _bits(tensor: Tensor) -> int:
    return np.iinfo(INTEGERS[tensor.dtype]).bits


def _cast(block: Block, tensor: Tensor, dtype: str) -> Tensor:
    return tensor if tensor.dtype == dtype else block.add("CAST", [tensor], dtype=dtype)


def _rounding_shift(block: Block, tensor: Tensor, amounts: Tensor) -> Tensor:
    shape = np.broadcast_shapes(tensor.shape, amounts.shape)
    return block.add("ARITHMETIC_RIGHT_SHIFT", [tensor, amounts], {"Round": True}, shape)


def _wrap_first(block: Block, cast: Operator) -> None:
    """The NPU saturates. Shifted up and down again, the value has wrapped already, and fits."""
    wide = _cast(block.before(cast), cast.inputs[0], "INT32")
    amount = block.constant(32 - _bits(cast.output), "INT32", len(wide.shape))
    block.redirect(
        cast, cast.inputs[0], _rounding_shift(block, block.add("LOGICAL_LEFT_SHIFT", [wide, amount]), amount)
    )


def _subtract_half_first(block: Block, shift: Operator) -> None:
    """The NPU rounds to the nearest, by adding half a step before it shifts."""
    values, amounts = (_cast(block.before(shift), tensor, "INT32") for tensor in shift.inputs)
    unit = block.constant(1, "INT32", len(amounts.shape))
    step = block.add("LOGICAL_LEFT_SHIFT", [unit, amounts], shape=amounts.shape)
    half = _rounding_shift(block, block.add("SUB", [step, unit]), unit)
    lowered = block.add("SUB", [values, half], shape=shift.output.shape)
    block.replace(shift, _cast(block, _rounding_shift(block, lowered, amounts), shift.output.dtype))


def _scale(rescale: Operator) -> float | None:
    multipliers, shifts = rescale.inputs[1:3]
    if multipliers.data is None or shifts.data is None or multipliers.shape != (1,):
        return None
    return float(multipliers.values[0]) / 2 ** int(shifts.values[0])


@between(U85, ["LOGICAL_LEFT_SHIFT"], ["CLAMP"], barriers.copy)
def left_shift_then_clamp(*_: object) -> bool:
    """A left shift is clamped before it has wrapped."""
    return True


@between(U55 + U85, _TAKE_A_RESCALE, ["RESCALE"], through=("RESHAPE", "RESCALE"))
def widening_rescale(block: Block, writer: Operator, rescale: Operator) -> bool:
    """A widening RESCALE after a pool, cast or shift is clamped to the narrow type.

    Vela moves it into the writer if it takes off no zero point, and then clamps to the narrow type.
    """
    zero_point = rescale.inputs[3]
    has_zero_point = zero_point.data is not None and zero_point.data.any()
    are_integers = {writer.output.dtype, rescale.output.dtype} <= INTEGERS.keys()
    is_wider = are_integers and _bits(rescale.output) > _bits(writer.output)
    return is_wider and not has_zero_point and _scale(rescale) != 1


@workaround(U55, _wrap_first)
def narrowing_cast(block: Block, cast: Operator) -> bool:
    """A CAST to fewer bits saturates where it should wrap."""
    is_of_integers = cast.kind == "CAST" and {cast.inputs[0].dtype, cast.output.dtype} <= INTEGERS.keys()
    return is_of_integers and _bits(cast.output) < _bits(cast.inputs[0])


@workaround(U55, _subtract_half_first)
def right_shift_without_rounding(block: Block, shift: Operator) -> bool:
    """A right shift rounds where it should floor."""
    return shift.kind == "ARITHMETIC_RIGHT_SHIFT" and not shift.attribute.Round()


@between(U55, ["RESCALE"], ["ADD", "SUB"], barriers.copy)
def add_with_whole_scales(block: Block, rescale: Operator, add: Operator) -> bool:
    """A 16-bit ADD of inputs with different whole scales shifts one of them."""
    sources = [block.source(tensor) for tensor in add.inputs]
    scales = {
        _scale(source) if source and source.kind == "RESCALE" and source.inputs[0].dtype == "INT16" else None
        for source in sources
    }
    return len(scales) == 2 and all(scale is not None and scale.is_integer() for scale in scales)


@between(U55 + U85, ["RESCALE"], ["REDUCE_SUM"], barriers.copy)
def very_long_sum(block: Block, rescale: Operator, total: Operator) -> bool:
    """A sum of more than 65,536 bytes is wrong."""
    return bool(total.inputs[0].shape[total.attribute.Axis()] > _LONGEST_SUM)
