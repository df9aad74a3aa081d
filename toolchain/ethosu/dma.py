"""OP_DMA_START: copies planes of rows of bytes. It fetches weights and tables, and on U85 it gathers and scatters."""

import numpy as np

from .decoder import Command
from .errors import DamagedPayload, MemoryFault, UnsupportedCommand
from .memory import INTERNAL, Span, Tensor, place_name
from .state import Npu

_INDEX = np.dtype("<i4")


def transfer(npu: Npu, command: Command) -> None:
    shape = _shape(npu)
    npu.check_size("a transfer", shape)
    source, destination = _span(npu, "SRC", shape), _span(npu, "DST", shape)
    gathers, scatters = _is_indexed(npu, "SRC"), _is_indexed(npu, "DST")
    if gathers and scatters:
        raise UnsupportedCommand("indexes both its source and its destination")
    if gathers or scatters:
        for (plane, row), index in np.ndenumerate(_read_indices(npu, shape)):
            data = npu.memory.read(_row(source, plane, int(index) if gathers else row))
            npu.memory.write(_row(destination, plane, int(index) if scatters else row), data)
    else:
        npu.memory.write(destination, npu.memory.read(source))
    verb = "gather" if gathers else "scatter" if scatters else "copy"
    size = "x".join(str(count) for count in shape[:2] if count > 1)
    npu.operands.append(
        f"{verb} {size + 'x' if size else ''}{shape[2]} bytes"
        f" from {place_name(source.region, source.address)} to {place_name(destination.region, destination.address)}"
    )


def transfer_spans(npu: Npu) -> tuple[list[Span], Span]:
    """All that a transfer may read, its source first, and all that it may write. An index may choose any row."""
    planes, _, length = shape = _shape(npu)
    spans, indices = [], []
    for side in "SRC", "DST":
        spans.append(_span(npu, side, shape))
        if _is_indexed(npu, side):
            spans[-1] = spans[-1]._replace(shape=(planes, npu.registers.number("DMA0_IDX_MAX") + 1, length))
            indices = [_index_span(npu, shape)]
    return [spans[0], *indices], spans[1]


def _is_indexed(npu: Npu, side: str) -> bool:
    return npu.hardware.is_u85 and bool(npu.registers.number(f"DMA0_{side}_REGION", "indexed"))


def _dimensions(npu: Npu, side: str) -> int:
    """On U85 the source's mode holds for both sides."""
    return int(npu.registers.mode(f"DMA0_{'SRC' if npu.hardware.is_u85 else side}_REGION", "dimensions")[0])


def _shape(npu: Npu) -> tuple[int, int, int]:
    number = npu.registers.number
    dimensions = max(_dimensions(npu, "SRC"), _dimensions(npu, "DST"))
    if dimensions > 1 and npu.hardware.product == "u55":
        raise UnsupportedCommand("is strided, which U55's DMA cannot be")
    planes = number("DMA0_SIZE1") if dimensions == 3 else 1
    rows = number("DMA0_SIZE0") if dimensions >= 2 else 1
    shape = planes, rows, number("DMA0_LEN")
    if min(shape) < 1:
        raise DamagedPayload(f"transfers {planes}x{rows}x{shape[2]} bytes")
    return shape


def _span(npu: Npu, side: str, shape: tuple[int, int, int]) -> Span:
    number = npu.registers.number
    _, rows, length = shape
    dimensions = _dimensions(npu, side)
    row_stride, plane_stride = length, rows * length
    if npu.hardware.is_u85:
        if dimensions >= 2 or number(f"DMA0_{side}_REGION", "indexed"):
            row_stride = number(f"DMA0_{side}_STRIDE0")
        if dimensions == 3:
            plane_stride = number(f"DMA0_{side}_STRIDE1")
    else:  # U65 gives each stride as its excess over that of packed data.
        row_stride += number("DMA0_SKIP0") if dimensions >= 2 else 0
        plane_stride += number("DMA0_SKIP1") if dimensions == 3 else 0
    region = INTERNAL if number(f"DMA0_{side}_REGION", "internal") else number(f"DMA0_{side}_REGION", "region")
    return Span(region, number(f"DMA0_{side}"), shape, (plane_stride, row_stride, 1))


def _row(span: Span, plane: int, row: int) -> Span:
    return Span.of_bytes(span.region, span.address + plane * span.strides[0] + row * span.strides[1], span.shape[2])


def _index_span(npu: Npu, shape: tuple[int, int, int]) -> Span:
    """One index for each row, which takes the place of the row's number on the indexed side."""
    number = npu.registers.number
    planes, rows, _ = shape
    plane_stride = rows * _INDEX.itemsize + (number("DMA0_IDX_SKIP1") if _dimensions(npu, "SRC") == 3 else 0)
    return Span(number("DMA0_IDX_REGION"), number("DMA0_IDX"), (planes, rows), (plane_stride, _INDEX.itemsize), _INDEX)


def _read_indices(npu: Npu, shape: tuple[int, int, int]) -> np.ndarray:
    number = npu.registers.number
    indices: Tensor = npu.memory.read(_index_span(npu, shape))
    npu.memory.require_sound(indices, "an index")
    outside = (indices.values < 0) | (indices.values > number("DMA0_IDX_MAX"))
    if outside.any():
        raise MemoryFault(f"index {indices.values[outside][0]} lies outside 0 to {number('DMA0_IDX_MAX')}")
    return indices.values
