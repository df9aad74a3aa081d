"""The bytes that an operation reads and writes, as a whole and job by job, found from the registers alone.

The NPU makes an output block by block: through the depth first, then along the width, then down the height. A job is
one block. An operation that sums across channels takes a job for each block of its input's depth, too.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .accumulators import scale_spans
from .activation import table_span
from .decoder import Command
from .elementwise import broadcast_axes, is_unary
from .layout import Layout, Part, rearrangement, storage_of, whole
from .memory import Span
from .resize import sample_positions
from .state import Npu
from .weights import input_block_depth, weight_spans
from .window import Axis, Window

KERNEL_OPERATIONS = ("OP_CONV", "OP_DEPTHWISE", "OP_POOL", "OP_ELEMENTWISE", "OP_RESIZE")
_AXES = ("HEIGHT", "WIDTH", "DEPTH")

Reach = Callable[[Part, slice], Part]
"""Takes a block of the output, and the input channels that are being summed. It gives the part of a map for these."""


class Operand(NamedTuple):
    """A feature map in memory."""

    name: str
    layout: Layout
    reach: Reach
    spans: list[Span]

    def spans_for(self, block: Part, summed: slice) -> list[Span]:
        return [span for _, span in self.layout.spans(self.reach(block, summed))]


@dataclass
class Footprint:
    """What one convolution, pool, resize or elementwise operation touches."""

    shape: tuple[int, ...]
    block: tuple[int, ...]
    summed: list[slice]  # the blocks of input channels that each block of output takes in turn
    inputs: list[Operand] = field(default_factory=list)
    output: Operand | None = None  # None if the result stays in the NPU
    weights: list[Span] = field(default_factory=list)
    scales: list[Span] = field(default_factory=list)
    table: Span | None = None

    def first_jobs(self, count: int) -> list[tuple[Part, slice]]:
        jobs = ((block, summed) for block in self.blocks() for summed in self.summed)
        return list(itertools.islice(jobs, count))

    def last_writes(self, count: int) -> list[list[Span]]:
        """What each of its last blocks writes, the very last first."""
        blocks = itertools.islice(self.blocks(backwards=True), count)
        return [self.output.spans_for(block, self.summed[-1]) for block in blocks] if self.output else []

    def blocks(self, backwards: bool = False) -> Iterator[Part]:
        starts = [range(0, size, step) for size, step in zip(self.shape, self.block, strict=True)]
        for corner in itertools.product(*(map(reversed, starts) if backwards else starts)):
            sides = zip(corner, self.block, self.shape, strict=True)
            yield tuple(slice(start, min(start + step, size)) for start, step, size in sides)


def footprint_of(npu: Npu, command: Command) -> Footprint:
    registers, mode, is_u85 = npu.registers, command.modes.get("mode", ""), npu.hardware.is_u85
    shape, block = (tuple(registers.size(f"{name}_{axis}") for axis in _AXES) for name in ("OFM", "OFM_BLK"))
    footprint = Footprint(shape, block, [slice(0, shape[2])])
    reaches: dict[str, Reach] = {}
    has_output = True
    if command.name == "OP_ELEMENTWISE":
        for name in ("IFM",) if is_unary(mode) else ("IFM", "IFM2"):
            if (axes := broadcast_axes(npu, name)) is not None:
                reaches[name] = _broadcast(axes)
    elif command.name == "OP_RESIZE":
        reaches["IFM"] = _resized(npu)
    else:
        has_weight_stream = command.name != "OP_POOL" and not command.numbers.get("weights_from_ifm2")
        has_output = not (is_u85 and registers.number("ACC_FORMAT", "no_output"))
        if mode != "NONE":
            window, sums_channels = Window.of(npu), command.name == "OP_CONV" or mode == "REDUCE_SUM"
            reaches["IFM"] = _windowed(npu, window, sums_channels)
            if sums_channels:
                depth, step = registers.size("IFM_DEPTH"), input_block_depth(npu, window, has_weight_stream)
                footprint.summed = [slice(start, min(start + step, depth)) for start in range(0, depth, step)]
        if command.numbers.get("weights_from_ifm2"):
            reaches["IFM2"] = lambda block, summed: (slice(0, 1), block[2], summed)
        elif is_u85 and registers.mode("ACC_FORMAT", "start") == "IFM2":
            reaches["IFM2"] = lambda block, summed: block
        if has_weight_stream:
            footprint.weights = weight_spans(npu)
        can_scale = is_u85 or command.name != "OP_POOL"
        if has_output and can_scale and not registers.number("OFM_PRECISION", "global_scale"):
            footprint.scales = scale_spans(npu)

    def operand(name: str, reach: Reach) -> Operand | None:
        if storage_of(npu, name) != "TILE2X2":
            return None
        part = reach(whole(shape), slice(0, footprint.summed[-1].stop))
        layout = Layout.of(npu, name, tuple(axis.stop for axis in part))
        return Operand(name, layout, reach, [span for _, span in layout.spans(part)])

    footprint.inputs = [found for name, reach in reaches.items() if (found := operand(name, reach))]
    if has_output:
        footprint.output, footprint.table = operand("OFM", _rearranged(npu, shape)), table_span(npu)
    return footprint


def _broadcast(axes: tuple[bool, ...]) -> Reach:
    return lambda block, summed: tuple(slice(0, 1) if flat else side for flat, side in zip(axes, block, strict=True))


def _windowed(npu: Npu, window: Window, sums_channels: bool) -> Reach:
    factor = 1 if npu.registers.mode("IFM_UPSCALE") == "NONE" else 2

    def along(axis: Axis, outputs: slice) -> slice:
        start = max(outputs.start * axis.stride, axis.inside.start) - axis.pad_before
        stop = min((outputs.stop - 1) * axis.stride + axis.extent, axis.inside.stop) - axis.pad_before
        return slice(start // factor, -(-stop // factor))

    def reach(block: Part, summed: slice) -> Part:
        return along(window.y, block[0]), along(window.x, block[1]), summed if sums_channels else block[2]

    return reach


def _resized(npu: Npu) -> Reach:
    sizes, samples = [npu.registers.size(f"KERNEL_{axis}") for axis in _AXES[:2]], sample_positions(npu)

    def along(axis: int, outputs: slice) -> slice:
        positions, unit = samples[axis]
        first, last = int(positions[outputs.start]) // unit, -(-int(positions[outputs.stop - 1]) // unit)
        first, last = (min(max(pixel, 0), sizes[axis] - 1) for pixel in (first, last))
        return slice(first, last + 1)

    return lambda block, summed: (along(0, block[0]), along(1, block[1]), block[2])


def _rearranged(npu: Npu, shape: tuple[int, ...]) -> Reach:
    reversed_axis, order = rearrangement(npu)

    def side(block: Part, axis: int) -> slice:
        start, stop = block[axis].start, block[axis].stop
        return slice(shape[axis] - stop, shape[axis] - start) if axis == reversed_axis else block[axis]

    return lambda block, summed: tuple(side(block, axis) for axis in order)
