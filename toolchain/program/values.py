"""The values of a .pte's method, with its tensors laid out in the planned buffers as the runtime would lay them."""

import math
from typing import Any

import torch
from executorch.exir import schema

from toolchain.internals.pte import get_scalar_type
from toolchain.program import Method, Program
from toolchain.spec.errors import CannotRunError


def in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis)))


def raw_bytes(tensor: torch.Tensor) -> bytes:
    return in_memory_order(tensor.detach()).contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def byte_size(described: schema.Tensor) -> int:
    return math.prod(described.sizes) * int(get_scalar_type(described.scalar_type).itemsize)


def tensor_from(data: bytes | torch.Tensor, described: schema.Tensor) -> torch.Tensor:
    """A view of the start of `data`, with the described type, shape and order in memory."""
    if isinstance(data, bytes):
        data = torch.frombuffer(bytearray(data + b"\0"), dtype=torch.uint8)  # It refuses an empty buffer.
    order = list(described.dim_order)
    flat = data[: byte_size(described)].view(get_scalar_type(described.scalar_type))
    return flat.reshape([described.sizes[axis] for axis in order]).permute([order.index(a) for a in range(len(order))])


def as_laid_out(value: Any, described: Any) -> Any:
    """A copy of an input in the order in memory that the program was planned for."""
    if not isinstance(described, schema.Tensor):
        return value
    return tensor_from(torch.empty(byte_size(described), dtype=torch.uint8), described).copy_(value)


def load(program: Program, memory_seed: int | None = None) -> list["Values"]:
    """The values of each method, as they are before the first call."""
    sizes, taken = program.planned_buffers()
    buffers = [torch.zeros(size, dtype=torch.uint8) for size in sizes]
    if memory_seed is not None and any(method.changes_buffers for method in program.methods):
        for buffer in buffers:
            buffer.random_(generator=torch.Generator().manual_seed(memory_seed))
    return [Values(method, [buffers[at] for at in own]) for method, own in zip(program.methods, taken, strict=True)]


class Values:
    """Views share memory through the plan alone, with no instruction, so the plan has to be followed."""

    def __init__(self, method: Method, buffers: list[torch.Tensor]) -> None:
        self._pte = method.program.pte
        self._buffers = [torch.empty(0), *buffers]
        self._described = method.values
        self._values = [self._initial(described) for described in self._described]

    def __getitem__(self, index: int) -> Any:
        described = self._described[index]
        if isinstance(described, schema.IntList | schema.TensorList | schema.OptionalTensorList):
            return [None if item < 0 else self[item] for item in described.items]
        return self._values[index]

    def __setitem__(self, index: int, value: Any) -> None:
        self._values[index] = value

    def _initial(self, described: Any) -> Any:
        match described:
            case schema.Tensor():
                return self._tensor(described)
            case schema.Int(value) | schema.Bool(value) | schema.String(value):
                return value
            case schema.Double():
                return float(described.double_val)
            case schema.DoubleList(items) | schema.BoolList(items):
                return list(items)
        return None

    def _tensor(self, described: schema.Tensor) -> torch.Tensor:
        if described.shape_dynamism != schema.TensorShapeDynamism.STATIC:
            raise CannotRunError("unsupported", "the program has tensors whose shape is known only as it runs")
        place, data_index = described.allocation_info, described.data_buffer_idx
        if place is None:
            size = byte_size(described)  # The file stores no buffer for empty constants.
            data = self._pte.program.constant_buffer[data_index].storage if data_index and size else bytes(size)
            return tensor_from(bytes(data), described)
        tensor = tensor_from(self._buffers[place.memory_id][place.memory_offset :], described)
        if data_index and self._pte.mutable_data:
            tensor.copy_(tensor_from(bytes(self._pte.mutable_data[data_index].storage), described))
        return tensor
