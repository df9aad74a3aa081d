"""The order in which the NPU consumes weights, which is the order in which they are stored.

It works through blocks of output channels, in each through blocks of input channels, and in each of those through
subkernels of at most 8x8. We call that a brick. Within a brick the order is a nest of loops over microblocks, the
channels that the multipliers take in one cycle. Whatever does not fill a microblock is padded with zeros.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .accelerator import Accelerator
from .errors import DamagedPayload

_SUBKERNEL = 8
_PADDING = -1  # in place of a tap


@dataclass(frozen=True)
class Kernel:
    """All that the order depends on, apart from the NPU."""

    outputs: int
    height: int
    width: int
    inputs: int  # one, if depthwise
    traversal: str  # DEPTH_FIRST, PART_KERNEL_FIRST or DEPTHWISE
    stride: tuple[int, int]
    dilation: tuple[int, int]
    input_bits: int
    output_block: int
    output_microblock: int
    sparse: bool = False


class Brick(NamedTuple):
    """Stored with the axes: outer inputs, output microblocks, taps, inner inputs, outputs, inputs."""

    outputs: range
    first_input: int
    taps: list[int]  # row * width + column
    shape: tuple[int, int, int, int, int, int]


def _ceil(count: int, unit: int) -> int:
    return -(-count // unit)


def _blocks(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _padded(taps: list[int], multiple: int) -> list[int]:
    return taps + [_PADDING] * (-len(taps) % multiple)


def bricks_of(kernel: Kernel, hardware: Accelerator) -> Iterator[Brick]:
    """The order on U55, on each core of U65, or on U85 with the streams of its weight decoders merged."""
    input_block, input_microblock = input_depths(kernel, hardware)
    last = inputs_per_step(kernel)
    dilation_y, dilation_x = kernel.dilation
    all_rows = _blocks(kernel.height, _SUBKERNEL // dilation_y)
    all_columns = _blocks(kernel.width, _SUBKERNEL // dilation_x)
    if hardware.is_u85:
        subkernels = [_u85_taps(kernel, rows, columns, hardware.macs) for columns in all_columns for rows in all_rows]
    else:
        subkernels = [_u55_taps(kernel, rows, columns) for rows in all_rows for columns in all_columns]
    input_blocks = _blocks(kernel.inputs, input_block)
    for outputs in _blocks(kernel.outputs, kernel.output_block):
        microblocks = _ceil(len(outputs), kernel.output_microblock)
        for inputs in input_blocks:
            outer, inner = _ceil(len(inputs), input_microblock), input_microblock // last
            for taps in subkernels:
                shape = outer, microblocks, len(taps), inner, kernel.output_microblock, last
                yield Brick(outputs, inputs.start, taps, shape)
        if hardware.is_u85:
            input_blocks.reverse()  # The block of input that was needed last is still at hand.


def inputs_per_step(kernel: Kernel) -> int:
    return 1 if kernel.traversal == "DEPTHWISE" else 16 if kernel.sparse else 8


def u85_weights_per_pass(kernel: Kernel, hardware: Accelerator) -> int:
    """How many weights one microblock takes for one group of taps."""
    return kernel.output_microblock * input_depths(kernel, hardware)[1] * _u85_tap_group(kernel)


def input_depths(kernel: Kernel, hardware: Accelerator) -> tuple[int, int]:
    """The depths of a block and a microblock of input. No register holds them."""
    if kernel.traversal == "DEPTHWISE":
        return 1, 1
    if kernel.traversal == "PART_KERNEL_FIRST":
        return 16, 16 if hardware.is_u85 and (kernel.input_bits != 16 or kernel.sparse) else 8
    if not hardware.is_u85:
        depth = 16 if kernel.input_bits == 16 else 32
    elif kernel.sparse:
        depth = 128 if kernel.input_bits == 8 else 64
    else:
        depth = 32 if kernel.input_bits == 32 or (hardware.macs <= 256 and kernel.output_microblock == 16) else 64
    return depth, depth


def _u55_taps(kernel: Kernel, rows: range, columns: range) -> list[int]:
    groups = {"DEPTH_FIRST": 1, "PART_KERNEL_FIRST": 2 if kernel.input_bits == 16 else 4, "DEPTHWISE": 4}
    return _padded([y * kernel.width + x for y in rows for x in columns], groups[kernel.traversal])


def _u85_tap_group(kernel: Kernel) -> int:
    if kernel.traversal == "DEPTH_FIRST":
        return 1
    return 10 if kernel.traversal == "DEPTHWISE" or kernel.input_bits == 16 or kernel.sparse else 5


def _u85_taps(kernel: Kernel, rows: range, columns: range, macs: int) -> list[int]:
    """Taps that meet the same phase of the stride go together, and their rows run left and right by turns."""
    stride_y, stride_x = (1, 1) if kernel.traversal == "DEPTH_FIRST" else kernel.stride
    taps = []
    for phase_y, phase_x in np.ndindex(stride_y, stride_x):
        for turn, y in enumerate(rows[phase_y::stride_y]):
            row = [y * kernel.width + x for x in columns[phase_x::stride_x]]
            taps += row[::-1] if turn % 2 else row
    group = _u85_tap_group(kernel)
    taps = _padded(taps, group)
    if kernel.traversal != "DEPTHWISE" or (kernel.input_bits == 8 and macs <= 256):
        return taps
    gap = [_PADDING] * (2 if macs <= 512 else 6)
    return [tap for start in range(0, len(taps), group) for tap in taps[start : start + group] + gap]


def stream_length(bricks: list[Brick]) -> int:
    return sum(math.prod(brick.shape) for brick in bricks)


def arrange(stream: NDArray[np.int16], kernel: Kernel, bricks: list[Brick]) -> NDArray[np.int16]:
    """Gives the weights the axes: output channel, kernel row, kernel column, input channel."""
    # One more tap than the kernel has receives the padding.
    weights = np.zeros((kernel.outputs, kernel.height * kernel.width + 1, kernel.inputs), np.int16)
    position = repeated = 0
    for outputs, first_input, taps, shape in bricks:
        outer, microblocks, _, inner, microblock, last = shape
        stored = stream[position : position + math.prod(shape)].reshape(shape)
        position += stored.size
        brick = stored.transpose(1, 4, 2, 0, 3, 5).reshape(microblocks * microblock, len(taps), outer * inner * last)
        used = brick[: len(outputs), :, : kernel.inputs - first_input]
        weights[outputs.start : outputs.stop, taps, first_input : first_input + used.shape[2]] = used
        if outputs.stop < kernel.outputs:  # A block that ends inside a microblock is filled up from the next block.
            repeated += np.count_nonzero(brick[len(outputs) :])
    weights = weights[:, :_PADDING]
    if np.count_nonzero(weights) + repeated != np.count_nonzero(stream):
        raise DamagedPayload("the weight stream does not fit the kernel: its padding is not zero")
    return weights.reshape(kernel.outputs, kernel.height, kernel.width, kernel.inputs)
