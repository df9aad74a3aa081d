"""The Ethos-U that QEMU lacks: its registers, and our simulator behind them.

The registers are a page of RAM, which the driver is given in the place of the NPU's address. Only a write to CMD or
RESET has an effect, so only those stop the CPU. Their layout is the same on a U55, a U65 and a U85.
"""

from collections.abc import Sequence

from toolchain import ethosu
from toolchain.ethosu.accelerator import Accelerator
from toolchain.runners.qemu.board import Board
from toolchain.runners.qemu.bus import Bus
from toolchain.spec.errors import CannotRunError, ProgramFaultError, UserError

REGISTERS = 0x9F00_0000
_ID, _STATUS, _CMD, _RESET, _QBASE, _QSIZE, _PROT, _CONFIG, _BASEP = (
    REGISTERS + offset for offset in (0x0, 0x4, 0x8, 0xC, 0x10, 0x20, 0x24, 0x28, 0x80)
)
_RUN, _CLEAR_INTERRUPT = 1, 2
_INTERRUPT_RAISED, _REACHED_THE_END = 0x02, 0x20
_INTERRUPT = 56
_PRODUCT_BITS, _MAC_BITS = 0xF000_0000, 0xF
_NEVER_WRITTEN = 0xFFFF_FFFF


class Npu:
    def __init__(
        self,
        payloads: Sequence[bytes],
        fast_scratch_bytes: Sequence[int],
        accelerator: str | None,
        *,
        is_strict: bool = False,
    ) -> None:
        """The NPU is the one that the payloads ask for, unless `accelerator` names another.

        A strict one serves our own firmware, which must keep the rules of bus.py.
        """
        self._is_strict = is_strict
        try:
            pairs = zip(payloads, fast_scratch_bytes, strict=True)
            self._simulators = [ethosu.Simulator(payload, fast_scratch_bytes=size) for payload, size in pairs]
        except ethosu.UnsupportedCommand as error:
            raise CannotRunError("unsupported", f"the simulator cannot execute a delegate: {error}") from None
        except ethosu.SimulatorError as error:
            raise ProgramFaultError(f"a delegate is damaged: {error}") from None
        self._fast_scratch_bytes = fast_scratch_bytes
        self.payloads = [simulator.payload for simulator in self._simulators]
        self._config, self._id = self.payloads[0].identity if payloads else (0, 0)
        if accelerator:
            self._config = self._config & ~(_PRODUCT_BITS | _MAC_BITS) | Accelerator.named(accelerator).config
        self.mismatch = ""
        """Why the driver will refuse the program."""
        if payloads and accelerator and accelerator != self.payloads[0].accelerator:
            self.mismatch = f"the program is for an {self.payloads[0].accelerator}, but the board has an {accelerator}"

    def attach(self, board: Board) -> None:
        self._board = board
        self._delegates: dict[tuple[int, int], int] = {}
        self._bus = Bus(board, REGISTERS) if self._is_strict else None
        board.set_word(_ID, self._id)
        # The prebuilt runner has the U55's build of the driver, which checks the product once, before its first reset.
        board.set_word(_CONFIG, self._config if self._is_strict else self._config & ~_PRODUCT_BITS)
        board.set_word(_RESET, _NEVER_WRITTEN)
        board.watch_writes(_CMD, 8, True)

    def complete_write(self) -> None:
        """The CPU has stopped just before it writes to CMD or RESET."""
        board = self._board
        board.watch_writes(_CMD, 8, False)
        board.step()
        board.watch_writes(_CMD, 8, True)
        command, reset = board.word(_CMD), board.word(_RESET)
        board.set_word(_CMD, command & ~(_RUN | _CLEAR_INTERRUPT))
        if reset != _NEVER_WRITTEN:
            for register, value in (_PROT, reset & 3), (_CONFIG, self._config), (_STATUS, 0), (_RESET, _NEVER_WRITTEN):
                board.set_word(register, value)
        elif command & _RUN:
            self._run()
            board.set_word(_STATUS, _REACHED_THE_END | _INTERRUPT_RAISED)
            board.interrupt(_INTERRUPT)
        elif command & _CLEAR_INTERRUPT:
            board.set_word(_STATUS, board.word(_STATUS) & ~_INTERRUPT_RAISED)

    def finish(self) -> None:
        if self._bus:
            self._bus.check_outputs()

    def _run(self) -> None:
        board = self._board
        commands, (weights, scratch, fast_scratch) = board.word(_QBASE), (board.word(_BASEP + 8 * n) for n in range(3))
        is_first_call = (commands, weights) not in self._delegates
        if is_first_call:
            self._delegates[commands, weights] = self._identify(board.read(commands, board.word(_QSIZE)), weights)
        number = self._delegates[commands, weights]
        payload = self.payloads[number]
        if self._fast_scratch_bytes[number] and not fast_scratch:
            raise UserError(f"delegate {number} needs fast scratch, but the firmware gave the NPU none")
        if self._bus:
            self._bus.check_start(payload, commands, [weights, scratch, fast_scratch], self._fast_scratch_bytes[number])
        inputs = [board.read(scratch + port.offset, port.size) for port in payload.inputs]
        try:
            outputs = self._simulators[number].run(inputs).outputs
        except ethosu.UnsupportedCommand as error:
            raise CannotRunError("unsupported", f"the simulator cannot execute delegate {number}: {error}") from None
        except ethosu.SimulatorError as error:
            raise ProgramFaultError(f"delegate {number}: {error}") from None
        if is_first_call:  # An NPU leaves nothing of what the firmware may have kept in its scratch.
            board.write(scratch, b"\xa5" * payload.scratch_size)
            board.write(fast_scratch, b"\xa5" * self._fast_scratch_bytes[number])
        for place, data in zip(payload.outputs, outputs, strict=True):
            board.write(scratch + place.offset, data)

    def _identify(self, commands: bytes, weights_address: int) -> int:
        """The registers give no sizes of regions, so those come from the delegate whose bytes are in memory."""
        problem = "the firmware gave the NPU commands that are not the program's"
        for number, payload in enumerate(self.payloads):
            if payload.commands == commands:
                if (found := self._board.read(weights_address, len(payload.weights))) == payload.weights:
                    return number
                first = next(at for at, byte in enumerate(found) if byte != payload.weights[at])
                problem = f"the weights in the firmware differ from those of delegate {number}, first at byte {first}"
        raise UserError(problem)
