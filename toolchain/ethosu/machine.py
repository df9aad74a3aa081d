"""One inference: does what ExecuTorch's runtime does around the NPU, and runs the commands one after another."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from numpy.typing import NDArray

from .convolution import convolve
from .decoder import Command, decode
from .dma import transfer
from .elementwise import elementwise
from .errors import DamagedPayload, MemoryFault, OverLimit, SimulatorError, UnsupportedCommand, WrongInputs
from .memory import FAST_SCRATCH, INTERNAL, PERSISTENT, SCRATCH, Memory, Span
from .payload import MAX_REGION_BYTES, Argument, Payload, read_payload
from .pooling import pool
from .resize import resize
from .state import Npu

DEFAULT_FAST_SCRATCH_BYTES = 16 << 20  # Far above any SRAM that Vela's own memory modes assume.
MAX_LOOP_ITERATIONS = 10_000

_OPERATIONS: dict[str, Callable[[Npu, Command], None]] = {
    "OP_CONV": convolve,
    "OP_DEPTHWISE": convolve,
    "OP_POOL": pool,
    "OP_ELEMENTWISE": elementwise,
    "OP_RESIZE": resize,
    "OP_DMA_START": transfer,
}


@dataclass(frozen=True)
class Simulation:
    outputs: list[bytes]
    operations: list[str]  # a line for each operation executed
    accelerator: str
    fast_scratch_bytes: int = 0  # how much of it was used


def simulate(payload: bytes, inputs: Sequence[bytes], *, fast_scratch_bytes: int | None = None) -> Simulation:
    """Runs an Ethos-U delegate on the raw bytes of its arguments, or raises a `SimulatorError`.

    `fast_scratch_bytes` is the size of the SRAM of the Dedicated_Sram memory modes, which no payload declares.
    """
    return Simulator(payload, fast_scratch_bytes=fast_scratch_bytes).run(inputs)


class Simulator:
    """As `simulate`, for many calls of one delegate. It decodes the commands and the weights only once."""

    def __init__(self, payload: bytes, *, fast_scratch_bytes: int | None = None) -> None:
        self.payload = read_payload(payload)
        self._commands = decode(self.payload)
        self._fast_scratch_bytes = DEFAULT_FAST_SCRATCH_BYTES if fast_scratch_bytes is None else fast_scratch_bytes
        self._weights: dict[Hashable, NDArray] = {}

    def run(self, inputs: Sequence[bytes]) -> Simulation:
        memory = _allocate(self.payload, self._fast_scratch_bytes)
        _copy_inputs(memory, self.payload.inputs, inputs)
        operations = _run(Npu(self.payload.hardware, memory, decoded_weights=self._weights), self._commands)
        memory.accessor = "the runtime"
        outputs = [
            memory.read_bytes(SCRATCH, output.offset, output.size, f"output {index}")
            for index, output in enumerate(self.payload.outputs)
        ]
        return Simulation(outputs, operations, self.payload.accelerator, memory.written_bytes(FAST_SCRATCH))


def _allocate(payload: Payload, fast_scratch_bytes: int) -> Memory:
    if fast_scratch_bytes < 0:
        raise WrongInputs(f"fast_scratch_bytes is {fast_scratch_bytes}")
    if len(payload.persistent_init) > payload.persistent_size:
        raise DamagedPayload("persistent_init is larger than persistent_size")
    sizes = {
        SCRATCH: payload.scratch_size,
        FAST_SCRATCH: min(fast_scratch_bytes, MAX_REGION_BYTES),
        PERSISTENT: payload.persistent_size,
        INTERNAL: payload.hardware.internal_bytes,
    }
    memory = Memory(payload.weights, sizes)
    memory.write_bytes(PERSISTENT, 0, payload.persistent_init.ljust(payload.persistent_size, b"\0"))
    for kind, arguments in ("input", payload.inputs), ("output", payload.outputs):
        for index, argument in enumerate(arguments):
            if argument.region != SCRATCH:
                raise UnsupportedCommand(f"{kind} {index} lies in region {argument.region}, not in scratch")
            try:
                memory.check(Span.of_bytes(SCRATCH, argument.offset, argument.size))
            except MemoryFault as fault:
                raise MemoryFault(f"{kind} {index} {fault}") from None
    return memory


def _copy_inputs(memory: Memory, arguments: Sequence[Argument], inputs: Sequence[bytes]) -> None:
    if len(inputs) != len(arguments):
        raise WrongInputs(f"the payload takes {len(arguments)} inputs, but got {len(inputs)}")
    for index, (argument, data) in enumerate(zip(arguments, inputs, strict=True)):
        if len(data) != argument.size:
            raise WrongInputs(f"input {index} has {len(data)} bytes, but the payload takes {argument.size}")
        memory.write_bytes(SCRATCH, argument.offset, data)


def _run(npu: Npu, commands: list[Command]) -> list[str]:
    """Each operation ends before the next begins, so waits, like interrupts and counters, have nothing to do."""
    index_at = {command.offset: index for index, command in enumerate(commands)}
    log = []
    index = iterations = 0
    while index < len(commands):
        command = commands[index]
        index += 1
        try:
            if command.unknown:
                raise UnsupportedCommand(command.unknown)
            if not command.is_operation:
                npu.registers[command.name] = command
            elif command.name in _OPERATIONS:
                npu.memory.accessor, npu.operands = command.title, []
                _OPERATIONS[command.name](npu, command)
                log.append(f"{command.title}: {', '.join(npu.operands)}")
            elif command.name == "OP_BRANCH":
                target, taken = command.numbers["target"], _is_taken(npu, command)
                log.append(f"{command.title}: {'taken' if taken else 'not taken'} to {target:#08x}")
                if target not in index_at:
                    raise DamagedPayload(f"no command begins at its target {target:#08x}")
                if taken:
                    index = index_at[target]
                    iterations += target <= command.offset
                if iterations > MAX_LOOP_ITERATIONS:
                    raise OverLimit(f"still loops after {MAX_LOOP_ITERATIONS} iterations")
            elif command.name == "OP_STOP":
                return log
        except SimulatorError as error:
            raise type(error)(f"{command.title}: {error}") from None
    raise DamagedPayload("the command stream ends without OP_STOP")


def _is_taken(npu: Npu, branch: Command) -> bool:
    """A condition is true if the last element that the previous operation produced is not zero."""
    if branch.modes["mode"] == "ALWAYS":
        return True
    if npu.last_result is None:
        raise DamagedPayload("no operation has produced its condition")
    npu.memory.require_sound(npu.last_result, "the condition")
    return bool(npu.last_result.values.any())
