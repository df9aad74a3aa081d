"""The last steps of every operation: add the output's zero point, clamp, look up a table, and store."""

import numpy as np

from .accelerator import TABLE_BYTES
from .errors import UnsupportedCommand
from .feature_maps import as_type, element_type, write_output, zero_point
from .memory import INTERNAL, Integers, Tensor
from .state import Npu

_TYPES: dict[str, np.dtype] = {"U8": np.dtype("u1"), "S8": np.dtype("i1"), "S16": np.dtype("i2"), "S32": np.dtype("i4")}
_U55_SLOT_BYTES = 256
_FRACTION_BITS = 7


def activate_and_store(npu: Npu, scaled: Tensor) -> None:
    function = npu.registers.mode("ACTIVATION", "function")
    if function in ("TANH", "SIGMOID"):
        raise UnsupportedCommand(f"uses the built-in activation {function}, whose arithmetic is not published")
    activate = _activate_u85 if npu.hardware.is_u85 else _activate_u55
    write_output(npu, Tensor(activate(npu, scaled.values, function), scaled.taints))


def _activate_u55(npu: Npu, values: Integers, function: str) -> Integers:
    output_type = element_type(npu, "OFM")
    clip_type = _TYPES.get(npu.registers.mode("ACTIVATION", "clip"), output_type)
    if clip_type.itemsize <= 2:  # A wider output has neither zero point nor clamp, unless a narrow range is forced.
        values = _clamp(npu, values + zero_point(npu, "OFM", clip_type), clip_type)
    if function == "NONE":
        return values
    return _look_up(npu, values, clip_type, output_type, int(function.removeprefix("TABLE_")) * _U55_SLOT_BYTES)


def _activate_u85(npu: Npu, values: Integers, function: str) -> Integers:
    if function == "NONE":
        clip_type = output_type = element_type(npu, "OFM")
    else:
        clip_type, output_type = (_TYPES[name] for name in function.split("_"))
    values = values + zero_point(npu, "OFM", clip_type)
    if not npu.registers.number("ACTIVATION", "wrap"):
        values = _clamp(npu, values, clip_type)
    if function == "NONE":
        return values
    table_bytes = TABLE_BYTES if clip_type.itemsize == 2 else 256 * output_type.itemsize
    return _look_up(npu, values, clip_type, output_type, npu.registers.number("ACTIVATION", "table") * table_bytes)


def _clamp(npu: Npu, values: Integers, dtype: np.dtype) -> Integers:
    low, high = (as_type(npu.registers.number(f"ACTIVATION_{end}"), 16, dtype) for end in ("MIN", "MAX"))
    if dtype.itemsize == 1:
        low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    return np.minimum(np.maximum(values, low), high)


def _look_up(npu: Npu, values: Integers, index_type: np.dtype, output_type: np.dtype, offset: int) -> Integers:
    """An 8-bit table has an entry for each value. A 16-bit table has 512 line segments, each a base and a slope."""
    if index_type.itemsize > 2:
        raise UnsupportedCommand(f"indexes a table with {8 * index_type.itemsize}-bit values")
    address = npu.hardware.internal_bytes - TABLE_BYTES + offset
    index = values.astype(index_type).astype(np.int64) - np.iinfo(index_type).min
    if index_type.itemsize == 1:
        table = npu.memory.read_bytes(INTERNAL, address, 256 * output_type.itemsize, "the table")
        return np.frombuffer(table, output_type).astype(np.int64)[index]
    table = npu.memory.read_bytes(INTERNAL, address, TABLE_BYTES, "the table")
    bases, slopes = np.frombuffer(table, "<i2").astype(np.int64).reshape(-1, 2).T
    segment, fraction = np.divmod(index, 1 << _FRACTION_BITS)
    precise = (bases[segment] << _FRACTION_BITS) + slopes[segment] * fraction
    if output_type.itemsize > 2:
        return precise
    return np.clip((precise + (1 << _FRACTION_BITS - 1)) >> _FRACTION_BITS, -(1 << 15), (1 << 15) - 1)
