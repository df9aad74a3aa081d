"""What a command stream makes the NPU do, counted from the commands alone. It is a check on Vela's estimate."""

import functools
import math
from typing import NamedTuple

from .decoder import Command, decode
from .dma import transfer_spans
from .footprints import KERNEL_OPERATIONS, footprint_of
from .memory import Memory, Span
from .payload import read_payload
from .state import Npu
from .window import Window

_LANES, _BUS_BYTES = 8, 8
# In the time that 64 multipliers take for a product each, the NPU can write one result. Arithmetic takes longer.
_SLOTS_OF_A_RESULT, _SLOTS_OF_ARITHMETIC = 64, 96


class Work(NamedTuple):
    slots: int
    """Turns of one multiplier, counting those in which it idles for lack of channels."""
    traffic: int
    """Bytes read and written. Each pixel takes whole words of the bus."""


@functools.lru_cache(64)
def work_of(payload: bytes) -> Work:
    """Each command counts once, even in a loop."""
    contents = read_payload(payload)
    npu, slots, traffic = Npu(contents.hardware, Memory(b"", {})), 0, 0
    for command in decode(contents):
        if not command.is_operation:
            npu.registers[command.name] = command
        elif command.name == "OP_DMA_START":
            traffic += 2 * _size(transfer_spans(npu)[1])
        elif command.name in KERNEL_OPERATIONS:
            own = _of_operation(npu, command)
            slots, traffic = slots + own.slots, traffic + own.traffic
    return Work(slots, traffic)


def _of_operation(npu: Npu, command: Command) -> Work:
    footprint = footprint_of(npu, command)
    (height, width, depth), spans = footprint.shape, [*footprint.weights, *footprint.scales]
    spans += (span for operand in (*footprint.inputs, footprint.output) if operand for span in operand.spans)
    each, lanes = _SLOTS_OF_ARITHMETIC, _LANES * (1 + npu.hardware.is_u85)
    if command.name not in ("OP_ELEMENTWISE", "OP_RESIZE"):
        window, sums_channels = Window.of(npu), command.name == "OP_CONV" or command.modes.get("mode") == "REDUCE_SUM"
        summed = _rounded_up(footprint.summed[-1].stop, _LANES) if sums_channels else _LANES
        each, lanes = (
            max(_SLOTS_OF_A_RESULT, window.y.taps * window.x.taps * summed),
            _LANES if sums_channels else lanes,
        )
    return Work(height * width * _rounded_up(depth, lanes) * each, sum(map(_size, spans)))


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _size(span: Span) -> int:
    return math.prod(span.shape[:-1]) * _rounded_up(span.shape[-1] * span.dtype.itemsize, _BUS_BYTES)
