"""The last steps of every operation: add the output's zero point, clamp, look up a table, and store."""

import numpy as np

from .accelerator import TABLE_BYTES, TABLE_SLOT_BYTES
from .errors import UnsupportedCommand
from .feature_maps import as_type, write_output, zero_point
from .layout import element_type
from .memory import INTERNAL, Integers, Span, Tensor
from .state import Npu

_TYPES: dict[str, np.dtype] = {"U8": np.dtype("u1"), "S8": np.dtype("i1"), "S16": np.dtype("i2"), "S32": np.dtype("i4")}
_BUILT_IN = ("TANH", "SIGMOID")
_FRACTION_BITS = 7


def activate_and_store(npu: Npu, scaled: Tensor) -> None:
    function = npu.registers.mode("ACTIVATION", "function")
    if function in _BUILT_IN:
        raise UnsupportedCommand(f"uses the built-in activation {function}, whose arithmetic is not published")
    values, (clip_type, output_type) = scaled.values, _types(npu, function)
    # On U55 a wider output has neither zero point nor clamp, unless a narrow range is forced.
    if npu.hardware.is_u85 or clip_type.itemsize <= 2:
        values = values + zero_point(npu, "OFM", clip_type)
        if not (npu.hardware.is_u85 and npu.registers.number("ACTIVATION", "wrap")):
            values = _clamp(npu, values, clip_type)
    if table := table_span(npu):
        values = _look_up(npu, values, clip_type, output_type, table)
    write_output(npu, Tensor(values, scaled.taints))


def table_span(npu: Npu) -> Span | None:
    """Where in the internal RAM the operation's table lies, if it has one."""
    function = npu.registers.mode("ACTIVATION", "function")
    if function in ("NONE", *_BUILT_IN):
        return None
    index_type, output_type = _types(npu, function)
    length = 256 * output_type.itemsize if index_type.itemsize == 1 else TABLE_BYTES
    if npu.hardware.is_u85:
        offset = npu.registers.number("ACTIVATION", "table") * length
    else:
        offset = int(function.removeprefix("TABLE_")) * TABLE_SLOT_BYTES
    return Span.of_bytes(INTERNAL, npu.hardware.internal_bytes - TABLE_BYTES + offset, length)


def _types(npu: Npu, function: str) -> tuple[np.dtype, np.dtype]:
    """The type to which values are clamped, which also indexes a table, and the type of the results."""
    output_type = element_type(npu, "OFM")
    if not npu.hardware.is_u85:
        return _TYPES.get(npu.registers.mode("ACTIVATION", "clip"), output_type), output_type
    if function == "NONE":
        return output_type, output_type
    index_name, output_name = function.split("_")
    return _TYPES[index_name], _TYPES[output_name]


def _clamp(npu: Npu, values: Integers, dtype: np.dtype) -> Integers:
    low, high = (as_type(npu.registers.number(f"ACTIVATION_{end}"), 16, dtype) for end in ("MIN", "MAX"))
    if dtype.itemsize == 1:
        low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    return np.minimum(np.maximum(values, low), high)


def _look_up(npu: Npu, values: Integers, index_type: np.dtype, output_type: np.dtype, place: Span) -> Integers:
    """An 8-bit table has an entry for each value. A 16-bit table has 512 line segments, each a base and a slope."""
    if index_type.itemsize > 2:
        raise UnsupportedCommand(f"indexes a table with {8 * index_type.itemsize}-bit values")
    table = npu.memory.read_bytes(INTERNAL, place.address, place.shape[0], "the table")
    index = values.astype(index_type).astype(np.int64) - np.iinfo(index_type).min
    if index_type.itemsize == 1:
        return np.frombuffer(table, output_type).astype(np.int64)[index]
    bases, slopes = np.frombuffer(table, "<i2").astype(np.int64).reshape(-1, 2).T
    segment, fraction = np.divmod(index, 1 << _FRACTION_BITS)
    precise = (bases[segment] << _FRACTION_BITS) + slopes[segment] * fraction
    if output_type.itemsize > 2:
        return precise
    return np.clip((precise + (1 << _FRACTION_BITS - 1)) >> _FRACTION_BITS, -(1 << 15), (1 << 15) - 1)
