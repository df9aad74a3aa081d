"""Reads an operation's inputs and writes its output, in memory or in U85's chain buffers."""

import numpy as np

from .decoder import to_signed
from .errors import DamagedPayload
from .layout import Layout, element_type, rearrangement, storage_of, whole
from .memory import Tensor, place_name
from .state import Npu, Shape


def zero_point(npu: Npu, name: str, dtype: np.dtype) -> int:
    return as_type(npu.registers.number(f"{name}_ZERO_POINT"), 16, dtype)


def as_type(register: int, bits: int, dtype: np.dtype) -> int:
    """A register that holds an element is signed if the element is."""
    return to_signed(register, bits) if dtype.kind == "i" else register


def read_input(npu: Npu, name: str, shape: Shape) -> Tensor:
    """The elements of IFM or IFM2, less their zero point."""
    dtype = element_type(npu, name)
    npu.check_size("an input", shape)
    storage = storage_of(npu, name)
    if storage == "NONE":
        raise DamagedPayload(f"needs {name}, which has no storage")
    values, taints = _read_chained(npu, name, shape) if storage == "CHAINED" else _read_tiles(npu, name, shape, dtype)
    _log(npu, name, shape, dtype)
    return Tensor(values.astype(dtype, copy=False).astype(np.int64) - zero_point(npu, name, dtype), taints)


def write_output(npu: Npu, result: Tensor) -> None:
    """Stores the low bits of each element in OFM."""
    dtype = element_type(npu, "OFM")
    values, taints = result.values.astype(dtype), result.taints
    npu.last_result = Tensor(values[-1:, -1, -1], None if taints is None else taints[-1:, -1, -1])
    values, taints = _rearrange(npu, values), None if taints is None else _rearrange(npu, taints)
    storage = storage_of(npu, "OFM")
    if storage == "CHAINED":
        npu.chain_buffers[npu.registers.number("OFM_REGION")] = Tensor(values, taints)
    elif storage != "NONE":
        for part, span in Layout.of(npu, "OFM", values.shape).spans(whole(values.shape)):
            part_taints = None if taints is None else taints[part].reshape(span.shape)
            npu.memory.write(span, Tensor(values[part].reshape(span.shape), part_taints))
    _log(npu, "OFM", values.shape, dtype)


def _rearrange(npu: Npu, array: np.ndarray) -> np.ndarray:
    reversed_axis, order = rearrangement(npu)
    return (array if reversed_axis is None else np.flip(array, reversed_axis)).transpose(order)


def _read_chained(npu: Npu, name: str, shape: Shape) -> Tensor:
    number = npu.registers.number(f"{name}_REGION")
    chained = npu.chain_buffers.get(number)
    if chained is None or chained.values.shape != shape:
        raise DamagedPayload(f"takes {name} from chain buffer {number}, which holds no result of the shape {shape}")
    return chained


def _read_tiles(npu: Npu, name: str, shape: Shape, dtype: np.dtype) -> Tensor:
    values, taints = np.empty(shape, dtype), None
    for part, span in Layout.of(npu, name, shape).spans(whole(shape)):
        piece = npu.memory.read(span)
        values[part] = piece.values.reshape(values[part].shape)
        if piece.taints is not None:
            taints = np.zeros(shape, np.uint16) if taints is None else taints
            taints[part] = piece.taints.reshape(taints[part].shape)
    return Tensor(values, taints)


def _log(npu: Npu, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    storage, region = storage_of(npu, name), npu.registers.number(f"{name}_REGION")
    if storage == "TILE2X2":
        place = place_name(region, npu.registers.number(f"{name}_BASE0"))
    else:
        place = f"chain{region}" if storage == "CHAINED" else "nowhere"
    size = "x".join(map(str, shape))
    npu.operands.append(f"{name.lower()} {size} {dtype.kind}{8 * dtype.itemsize} {place}")
