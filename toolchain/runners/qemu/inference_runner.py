"""Drives the `inference_runner` of Arm's ML Embedded Evaluation Kit, built to take its model and data from memory.

It loads the method and makes one call. For more, its handler is called again, so the method keeps its state.
"""

from collections.abc import Sequence

from toolchain.runners.qemu.board import LR, PC
from toolchain.runners.qemu.firmware import Firmware, FirmwareError

PROGRAM, _INPUTS, _OUTPUTS = 0x9000_0000, 0x9200_0000, 0x9300_0000
MOST_PROGRAM_BYTES, MOST_PORT_BYTES = 32 << 20, 16 << 20
_POOLS, _FAST_SCRATCH, POOL_BYTES = (0x9400_0000, 0x9800_0000), 0x9C00_0000, 64 << 20

_HANDLER = "_ZN3arm3app19RunInferenceHandlerERNS0_18ApplicationContextE"
_NEW_ALLOCATOR = "_ZN3arm3app3fwk2et17EtMemoryAllocatorC1EmPh"
_PEAK = "_ZNK3arm3app3fwk2et17EtMemoryAllocator12UsedSizePeakEv"
_EXECUTE = "_ZN10executorch7runtime6Method7executeEv"
_EXECUTE_INSTRUCTION = "_ZN10executorch7runtime6Method19execute_instructionEv"


class InferenceRunner:
    def __init__(self, firmware: Firmware, *, large_pools: bool, fast_scratch_bytes: int, junk: bytes) -> None:
        """Loads the method. `junk` is what the start of the method pool holds before that."""
        self._firmware, self._board, self._elf = firmware, firmware.board, firmware.elf
        self._allocators: list[int] = []
        firmware.on(self._elf[_NEW_ALLOCATOR], lambda: self._note_allocator(large_pools, junk))
        firmware.run_to(self._elf[_HANDLER])
        firmware.on(self._elf[_NEW_ALLOCATOR], None)
        self._context = self._board.register(0)
        self._board.set_register(PC, self._board.register(LR) & ~1)
        # The runner is built for Shared_Sram, and leaves these variables of the Ethos-U backend at zero.
        if fast_scratch_bytes and not self._board.word(self._elf["ethosu_fast_scratch"]):
            self._board.set_word(self._elf["ethosu_fast_scratch"], _FAST_SCRATCH)
            self._board.set_word(self._elf["ethosu_fast_scratch_size"], fast_scratch_bytes)

    def infer(self, inputs: Sequence[bytes], output_sizes: Sequence[int]) -> list[bytes]:
        self._board.write(_INPUTS, b"".join(inputs))
        if not self._firmware.call(self._elf[_HANDLER], self._context):
            self._firmware.check_log()
            raise FirmwareError("the firmware's inference failed, and its log does not say why")
        starts = (_OUTPUTS + sum(output_sizes[:number]) for number in range(len(output_sizes)))
        return list(map(self._board.read, starts, output_sizes))

    def count_next_call(self) -> list[int]:
        """The list is filled with the CPU's instructions for each of the method's own, and lastly for all of it."""
        counts: list[int] = []
        firmware, board, instruction = self._firmware, self._board, self._elf[_EXECUTE_INSTRUCTION]

        def enter(is_whole: bool) -> None:
            before, back = board.instructions, board.register(LR) & ~1

            def leave() -> None:
                counts.append(board.instructions - before)
                for address in (back, instruction, self._elf[_EXECUTE]) if is_whole else (back,):
                    firmware.on(address, None)

            firmware.on(back, leave)

        firmware.on(self._elf[_EXECUTE], lambda: enter(is_whole=True))
        firmware.on(instruction, lambda: enter(is_whole=False))
        return counts

    def peaks(self) -> list[int]:
        """The peaks of the method pool and the temp pool."""
        return [self._firmware.call(self._elf[_PEAK], allocator) for allocator in self._allocators]

    def _note_allocator(self, large_pools: bool, junk: bytes) -> None:
        board = self._board
        if large_pools:
            board.set_register(1, POOL_BYTES)
            board.set_register(2, _POOLS[len(self._allocators)])
        if not self._allocators:
            board.write(board.register(2), junk[: board.register(1)])
        self._allocators.append(board.register(0))
