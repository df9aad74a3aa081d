"""Where the elements of a feature map lie. IFM and IFM2 are an operation's inputs, and OFM is its output.

A map is cut into as many as four tiles, each with a base address, which lets a few rows serve as a ring buffer:

        <- WIDTH0 ->
        +----------+-------+
        |    0     |   1   |     Tile 0 has HEIGHT0 rows,
        +----------+       |     and tile 1 has HEIGHT1.
        |    2     +-------+
        |          |   3   |
        +----------+-------+

Within a tile, NHWC keeps the channels of a pixel together. NHCWB16 keeps them in bricks of 16, STRIDE_C apart.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .errors import UnsupportedCommand
from .memory import Span
from .state import Npu

BRICK = 16

Part = tuple[slice, ...]  # rows, columns, channels


class Tile(NamedTuple):
    base: int
    rows: slice
    columns: slice


class Layout(NamedTuple):
    region: int
    tiles: tuple[Tile, ...]
    strides: tuple[int, int]  # from row to row, and from column to column
    brick_stride: int | None  # None for NHWC
    dtype: np.dtype

    @classmethod
    def of(cls, npu: Npu, name: str, shape: tuple[int, ...]) -> "Layout":
        number = npu.registers.number
        has_bricks = npu.registers.mode(f"{name}_PRECISION", "format") == "NHCWB16"
        return cls(
            number(f"{name}_REGION"),
            tuple(_tiles(npu, name, *shape[:2])),
            (number(f"{name}_STRIDE_Y"), number(f"{name}_STRIDE_X")),
            number(f"{name}_STRIDE_C") if has_bricks else None,
            element_type(npu, name),
        )

    def spans(self, part: Part) -> Iterator[tuple[Part, Span]]:
        """Cuts a part of the map into pieces whose elements lie at regular distances."""
        for tile in self.tiles:
            rows, columns = _common(tile.rows, part[0]), _common(tile.columns, part[1])
            area = rows.stop - rows.start, columns.stop - columns.start
            if min(area) < 1:
                continue
            corner = tile.base + (rows.start - tile.rows.start) * self.strides[0]
            corner += (columns.start - tile.columns.start) * self.strides[1]
            for channels, offset, counts, strides in self._channels(part[2]):
                span = Span(self.region, corner + offset, (*area, *counts), (*self.strides, *strides), self.dtype)
                yield (rows, columns, channels), span

    def _channels(self, channels: slice) -> Iterator[tuple[slice, int, tuple[int, ...], tuple[int, ...]]]:
        """Regular groups of a pixel's channels, each with its offset, its counts and its strides."""
        start, stop, size = channels.start, channels.stop, self.dtype.itemsize
        if self.brick_stride is None:
            yield channels, start * size, (stop - start,), (size,)
            return
        while start < stop:
            brick, place = divmod(start, BRICK)
            offset = brick * self.brick_stride + place * size
            if not place and (bricks := (stop - start) // BRICK):
                end = start + bricks * BRICK
                yield slice(start, end), offset, (bricks, BRICK), (self.brick_stride, size)
            else:
                end = min(stop, start + BRICK - place)
                yield slice(start, end), offset, (end - start,), (size,)
            start = end


def whole(shape: tuple[int, ...]) -> Part:
    return tuple(slice(0, size) for size in shape)


def element_type(npu: Npu, name: str) -> np.dtype:
    precision = f"{name}_PRECISION"
    kind = "i" if npu.registers.number(precision, "signed") else "u"
    return np.dtype(f"<{kind}{int(npu.registers.mode(precision, 'bits')) // 8}")


def storage_of(npu: Npu, name: str) -> str:
    """TILE2X2 for a map in memory. On U85 it may also be CHAINED or NONE."""
    storage = npu.registers.mode(f"{name}_PRECISION", "storage") if npu.hardware.is_u85 else "TILE2X2"
    if storage == "TILE3X1":
        raise UnsupportedCommand(f"{name} has the storage mode TILE3X1")
    return storage


def rearrangement(npu: Npu) -> tuple[int | None, list[int]]:
    """The axis that U85 reverses as it writes a result, and then the order in which it puts the axes.

    Tiles and strides describe the map after that.
    """
    if not npu.hardware.is_u85:
        return None, [0, 1, 2]
    reverse, order = (npu.registers.mode("OFM_PRECISION", field) for field in ("reverse", "transpose"))
    return None if reverse == "NONE" else "HWC".index(reverse), ["HWC".index(axis) for axis in order]


def _common(first: slice, second: slice) -> slice:
    return slice(max(first.start, second.start), min(first.stop, second.stop))


def _tiles(npu: Npu, name: str, height: int, width: int) -> Iterator[Tile]:
    split_x = min(npu.registers.size(f"{name}_WIDTH0"), width)
    for side, columns in enumerate((slice(0, split_x), slice(split_x, width))):
        if columns.start < columns.stop:
            split_y = min(npu.registers.size(f"{name}_HEIGHT{side}"), height)
            for tile, rows in (side, slice(0, split_y)), (side + 2, slice(split_y, height)):
                if rows.start < rows.stop:
                    yield Tile(npu.registers.number(f"{name}_BASE{tile}"), rows, columns)
