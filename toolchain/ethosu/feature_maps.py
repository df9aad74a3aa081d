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

import numpy as np

from .decoder import to_signed
from .errors import DamagedPayload, UnsupportedCommand
from .memory import Span, Tensor, place_name
from .state import Npu, Shape

_BRICK = 16

Part = tuple[slice, slice, slice]


def element_type(npu: Npu, name: str) -> np.dtype:
    precision = f"{name}_PRECISION"
    kind = "i" if npu.registers.number(precision, "signed") else "u"
    return np.dtype(f"<{kind}{int(npu.registers.mode(precision, 'bits')) // 8}")


def zero_point(npu: Npu, name: str, dtype: np.dtype) -> int:
    return as_type(npu.registers.number(f"{name}_ZERO_POINT"), 16, dtype)


def as_type(register: int, bits: int, dtype: np.dtype) -> int:
    """A register that holds an element is signed if the element is."""
    return to_signed(register, bits) if dtype.kind == "i" else register


def read_input(npu: Npu, name: str, shape: Shape) -> Tensor:
    """The elements of IFM or IFM2, less their zero point."""
    dtype = element_type(npu, name)
    npu.check_size("an input", shape)
    storage = _storage(npu, name)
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
    if npu.hardware.is_u85:
        values, taints = _rearrange(npu, values), None if taints is None else _rearrange(npu, taints)
    storage = _storage(npu, "OFM")
    if storage == "CHAINED":
        npu.chain_buffers[npu.registers.number("OFM_REGION")] = Tensor(values, taints)
    elif storage != "NONE":
        for part, span in _spans(npu, "OFM", values.shape, dtype):
            part_taints = None if taints is None else taints[part].reshape(span.shape)
            npu.memory.write(span, Tensor(values[part].reshape(span.shape), part_taints))
    _log(npu, "OFM", values.shape, dtype)


def _storage(npu: Npu, name: str) -> str:
    storage = npu.registers.mode(f"{name}_PRECISION", "storage") if npu.hardware.is_u85 else "TILE2X2"
    if storage == "TILE3X1":
        raise UnsupportedCommand(f"{name} has the storage mode TILE3X1")
    return storage


def _rearrange(npu: Npu, array: np.ndarray) -> np.ndarray:
    """U85 can reverse or transpose any result as it writes it. Tiles and strides describe the map after that."""
    reverse = npu.registers.mode("OFM_PRECISION", "reverse")
    if reverse != "NONE":
        array = np.flip(array, "HWC".index(reverse))
    return array.transpose(["HWC".index(axis) for axis in npu.registers.mode("OFM_PRECISION", "transpose")])


def _read_chained(npu: Npu, name: str, shape: Shape) -> Tensor:
    number = npu.registers.number(f"{name}_REGION")
    chained = npu.chain_buffers.get(number)
    if chained is None or chained.values.shape != shape:
        raise DamagedPayload(f"takes {name} from chain buffer {number}, which holds no result of the shape {shape}")
    return chained


def _read_tiles(npu: Npu, name: str, shape: Shape, dtype: np.dtype) -> Tensor:
    values, taints = np.empty(shape, dtype), None
    for part, span in _spans(npu, name, shape, dtype):
        piece = npu.memory.read(span)
        values[part] = piece.values.reshape(values[part].shape)
        if piece.taints is not None:
            taints = np.zeros(shape, np.uint16) if taints is None else taints
            taints[part] = piece.taints.reshape(taints[part].shape)
    return Tensor(values, taints)


def _spans(npu: Npu, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[tuple[Part, Span]]:
    """Cuts a map into parts whose elements lie at regular distances."""
    number = npu.registers.number
    height, width, depth = shape
    region = number(f"{name}_REGION")
    strides = number(f"{name}_STRIDE_Y"), number(f"{name}_STRIDE_X")
    for tile, rows, columns in _tiles(npu, name, height, width):
        base = number(f"{name}_BASE{tile}")
        area = rows.stop - rows.start, columns.stop - columns.start
        bricks = 0
        if npu.registers.mode(f"{name}_PRECISION", "format") == "NHCWB16":
            bricks, brick_stride = depth // _BRICK, number(f"{name}_STRIDE_C")
            if bricks:
                span = Span(region, base, (*area, bricks, _BRICK), (*strides, brick_stride, dtype.itemsize), dtype)
                yield (rows, columns, slice(0, bricks * _BRICK)), span
            base += bricks * brick_stride
        if rest := depth - bricks * _BRICK:
            span = Span(region, base, (*area, rest), (*strides, dtype.itemsize), dtype)
            yield (rows, columns, slice(depth - rest, depth)), span


def _tiles(npu: Npu, name: str, height: int, width: int) -> Iterator[tuple[int, slice, slice]]:
    split_x = min(npu.registers.size(f"{name}_WIDTH0"), width)
    for side, columns in enumerate((slice(0, split_x), slice(split_x, width))):
        if columns.start < columns.stop:
            split_y = min(npu.registers.size(f"{name}_HEIGHT{side}"), height)
            for tile, rows in (side, slice(0, split_y)), (side + 2, slice(split_y, height)):
                if rows.start < rows.stop:
                    yield tile, rows, columns


def _log(npu: Npu, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    storage, region = _storage(npu, name), npu.registers.number(f"{name}_REGION")
    if storage == "TILE2X2":
        place = place_name(region, npu.registers.number(f"{name}_BASE0"))
    else:
        place = f"chain{region}" if storage == "CHAINED" else "nowhere"
    size = "x".join(map(str, shape))
    npu.operands.append(f"{name.lower()} {size} {dtype.kind}{8 * dtype.itemsize} {place}")
