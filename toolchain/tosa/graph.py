"""A TOSA graph that can be edited. tosa_file.py reads and writes it."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

INTEGERS: dict[str, Any] = {"INT8": np.int8, "INT16": np.int16, "INT32": np.int32}
_INT48_BYTES = 6


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    """TOSA's name for it, or `SHAPE` for a list of sizes."""
    data: np.ndarray | None = None
    """The bytes of a constant."""
    stored: Any = None
    """The tensor's table in the file that it was read from."""

    @property
    def element_bytes(self) -> int:
        return _INT48_BYTES if self.dtype == "INT48" else np.dtype(INTEGERS.get(self.dtype, np.int64)).itemsize

    @property
    def values(self) -> np.ndarray:
        assert self.data is not None
        count = math.prod(self.shape)
        return np.frombuffer(self.data.tobytes(), INTEGERS.get(self.dtype, np.int64), count).reshape(self.shape)


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attribute: Any
    """The attribute's reader, if it was read from a file. Otherwise the values of its fields, by name."""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


@dataclass(eq=False)
class Block:
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    tensors: list[Tensor]
    operators: list[Operator]
    _position: int = field(default=0, init=False)
    _writers: dict[Tensor, Operator] = field(default_factory=dict, init=False)
    _readers: dict[Tensor, list[Operator]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for operator in self.operators:
            self._link(operator)

    @functools.cached_property
    def kinds(self) -> Counter[tuple[str, str]]:
        """How many operators it had before any change, by their kind and the type of their first input."""
        return Counter((operator.kind, operator.inputs[0].dtype) for operator in self.operators if operator.inputs)

    def writer(self, tensor: Tensor) -> Operator | None:
        return self._writers.get(tensor)

    def readers(self, tensor: Tensor) -> list[Operator]:
        return list(self._readers.get(tensor, ()))

    def redirect(self, reader: Operator, old: Tensor, new: Tensor) -> None:
        reader.inputs = [new if tensor is old else tensor for tensor in reader.inputs]
        self._readers[old].remove(reader)
        self._readers.setdefault(new, []).append(reader)

    def _link(self, operator: Operator) -> None:
        self._writers |= dict.fromkeys(operator.outputs, operator)
        for tensor in dict.fromkeys(operator.inputs):
            self._readers.setdefault(tensor, []).append(operator)

    def source(self, tensor: Tensor, through: Sequence[str] = ("RESHAPE",)) -> Operator | None:
        """The operator that computes a tensor's values, looking through those of the kinds `through`."""
        while (writer := self.writer(tensor)) and writer.kind in through:
            tensor = writer.inputs[0]
        return writer

    def before(self, operator: Operator) -> "Block":
        """New operators go ahead of this one."""
        self._position = self.operators.index(operator)
        return self

    def after(self, operator: Operator) -> "Block":
        self._position = self.operators.index(operator) + 1
        return self

    def add(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        attribute: Any = None,
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
    ) -> Tensor:
        """Adds an operator, whose output is like its first input unless told otherwise."""
        sizes = tuple(inputs[0].shape if shape is None else shape)
        output = Tensor(f"lowerit.{self.name}.{len(self.tensors)}", sizes, dtype or inputs[0].dtype)
        self.tensors.append(output)
        self.operators.insert(self._position, operator := Operator(kind, list(inputs), [output], attribute or {}))
        self._link(operator)
        self._position += 1
        return output

    def constant(self, values: Any, dtype: str, rank: int = 1) -> Tensor:
        array = np.array(values, INTEGERS.get(dtype, np.int64), ndmin=rank)
        tensor = self.add("CONST_SHAPE" if dtype == "SHAPE" else "CONST", [], shape=array.shape, dtype=dtype)
        elements = np.frombuffer(array.tobytes(), np.uint8).reshape(array.size, array.itemsize)
        tensor.data = elements[:, : tensor.element_bytes].flatten()
        return tensor

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tuple(shape) == tensor.shape:
            return tensor
        return self.add("RESHAPE", [tensor, self.constant(shape, "SHAPE")], shape=shape)

    def slice(self, tensor: Tensor, axis: int, start: int, stop: int) -> Tensor:
        starts = [start if at == axis else 0 for at in range(len(tensor.shape))]
        shape = with_size(tensor.shape, axis, stop - start)
        return self.add("SLICE", [tensor, self.constant(starts, "SHAPE"), self.constant(shape, "SHAPE")], shape=shape)

    def part_of_constant(self, tensor: Tensor, axis: int, start: int, stop: int) -> Tensor:
        assert tensor.data is not None
        width = tensor.element_bytes
        elements = tensor.data[: math.prod(tensor.shape) * width].reshape(*tensor.shape, width)
        part = self.add("CONST", [], shape=with_size(tensor.shape, axis, stop - start), dtype=tensor.dtype)
        part.data = elements.take(range(start, stop), axis).flatten()
        return part

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.add("CONCAT", parts, {"Axis": axis}, shape)

    def replace(self, operator: Operator, result: Tensor) -> None:
        """`result` is a new operator's output. It takes the old output's name, by which layers are traced."""
        writer = self.writer(result)
        assert writer is not None and (result.shape, result.dtype) == (operator.output.shape, operator.output.dtype)
        writer.outputs, self._writers[operator.output] = operator.outputs, writer
        self.remove(operator)

    def remove(self, operator: Operator) -> None:
        for tensor in set(operator.inputs):
            self._readers[tensor].remove(operator)
        self.operators.remove(operator)


def with_size(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
