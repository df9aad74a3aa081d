"""A TOSA graph that can be edited. tosa_file.py reads and writes it."""

import functools
import math
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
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
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_narrow(self) -> bool:
        """It has the type of what passes between layers. Sums and widened values stay inside one."""
        return self.dtype in ("INT8", "INT16")

    @property
    def element_bytes(self) -> int:
        return _INT48_BYTES if self.dtype == "INT48" else np.dtype(INTEGERS.get(self.dtype, np.int64)).itemsize

    @property
    def values(self) -> np.ndarray:
        assert self.data is not None
        return np.frombuffer(self.data, INTEGERS.get(self.dtype, np.int64), self.size).reshape(self.shape)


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

    @functools.cached_property
    def fields(self) -> dict[str, Any]:
        """The attribute's values by name, whichever way it is held."""
        if isinstance(reader := self.attribute, dict):
            return reader
        adder = f"{type(reader).__name__}Add"
        names = (name.removeprefix(adder) for name in vars(sys.modules[type(reader).__module__]) if adder in name)
        return {name: getattr(reader, f"{name}AsNumpy", getattr(reader, name))() for name in names}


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
    _constants: set[Tensor] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        for operator in self.operators:
            self._link(operator)

    @functools.cached_property
    def kinds(self) -> Counter[tuple[str, str]]:
        """How many operators it had before any change, by their kind and the type of their first input."""
        return Counter((operator.kind, operator.inputs[0].dtype) for operator in self.operators if operator.inputs)

    @functools.cached_property
    def earlier_twins(self) -> dict[Tensor, Tensor]:
        """For each tensor that repeats the computation of an earlier one, that one."""
        firsts: dict[Hashable, Tensor] = {}
        twins: dict[Tensor, Tensor] = {}
        for operator in self.operators:
            result, sources = operator.output, (twins.get(tensor, tensor) for tensor in operator.inputs)
            values = (
                np.asarray(value).tobytes() for value in (*operator.fields.values(), result.data) if value is not None
            )
            if (
                first := firsts.setdefault((operator.kind, result.shape, result.dtype, *values, *sources), result)
            ) is not result:
                twins[result] = first
        return twins

    def is_constant(self, tensor: Tensor) -> bool:
        """It may be computed, from constants alone."""
        return tensor in self._constants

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
        if self._constants.issuperset(operator.inputs) and (operator.inputs or operator.kind.startswith("CONST")):
            self._constants.update(operator.outputs)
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

    def append(self, operator: Operator) -> None:
        self.tensors += operator.outputs
        self.operators.append(operator)
        self._link(operator)

    def like(self, operator: Operator | None, inputs: Sequence[Tensor] = ()) -> Tensor:
        """Adds the same operator again, perhaps with other inputs."""
        assert operator
        result = operator.output
        return self.add(operator.kind, inputs or operator.inputs, operator.attribute, result.shape, result.dtype)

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

    def transpose(self, tensor: Tensor, axes: Iterable[int]) -> Tensor:
        order = np.array(axes, np.int32)
        return self.add("TRANSPOSE", [tensor], {"Perms": order}, [tensor.shape[axis] for axis in order])

    def slice(self, tensor: Tensor, axis: int, start: int, stop: int) -> Tensor:
        if stop - start == tensor.shape[axis]:
            return tensor
        starts = [start if at == axis else 0 for at in range(len(tensor.shape))]
        shape = with_size(tensor.shape, axis, stop - start)
        return self.add("SLICE", [tensor, self.constant(starts, "SHAPE"), self.constant(shape, "SHAPE")], shape=shape)

    def part_of_constant(self, tensor: Tensor, axis: int, indices: Sequence[int] | np.ndarray) -> Tensor:
        assert tensor.data is not None
        width = tensor.element_bytes
        elements = tensor.data[: math.prod(tensor.shape) * width].reshape(*tensor.shape, width)
        part = self.add("CONST", [], shape=with_size(tensor.shape, axis, len(indices)), dtype=tensor.dtype)
        part.data = elements.take(indices, axis).flatten()
        return part

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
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
        for tensor in (tensor for tensor in operator.outputs if self._writers[tensor] is operator):
            del self._writers[tensor]


def with_size(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
