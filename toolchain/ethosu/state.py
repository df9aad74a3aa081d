"""All that the NPU holds from one operation to the next."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from numpy.typing import NDArray

from .accelerator import Accelerator
from .errors import DamagedPayload, UnsupportedCommand
from .memory import Memory, Tensor
from .registers import Registers

Shape = tuple[int, int, int]  # height, width, depth

_MAX_ELEMENTS = 1 << 26
_MAX_WORK = 1 << 32


@dataclass
class Npu:
    hardware: Accelerator
    memory: Memory
    registers: Registers = field(default_factory=Registers)
    # U85 only: results that pass to the next operation without touching memory, and what a branch tests.
    chain_buffers: dict[int, Tensor] = field(default_factory=dict)
    accumulators: Tensor | None = None
    last_result: Tensor | None = None
    # The simulator's own: stripes of one layer share their weights, and the log lists each operation's operands.
    decoded_weights: dict[Hashable, NDArray] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)

    def output_shape(self) -> Shape:
        """The size of the operation, before any transpose. The sizes of its inputs follow from it."""
        size = self.registers.size
        shape = size("OFM_HEIGHT"), size("OFM_WIDTH"), size("OFM_DEPTH")
        self.check_size("an output", shape)
        return shape

    def check_size(self, what: str, shape: tuple[int, ...], allowance: int = 1) -> None:
        """Keeps a damaged size from exhausting the host's memory."""
        if math.prod(shape) > allowance * self.memory.largest_region:
            raise DamagedPayload(f"has {what} of {'x'.join(map(str, shape))}, which no region could hold")
        if math.prod(shape) > _MAX_ELEMENTS:
            raise UnsupportedCommand(f"has {what} of {math.prod(shape)} elements, above the simulator's limit")

    def check_work(self, shape: Shape, taps: int) -> None:
        """Keeps a damaged kernel from taking hours."""
        if math.prod(shape) * taps > _MAX_WORK:
            raise UnsupportedCommand(f"applies {taps} taps to {math.prod(shape)} elements, above the simulator's limit")
