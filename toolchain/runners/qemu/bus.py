"""What a board's buses and data cache demand of a firmware, and QEMU does not.

The test firmware has flash, SRAM and DRAM for the NPU, and its ordinary RAM lies out of the NPU's reach. QEMU has no
cache, but it logs the operations on one, so each line that the NPU uses must be seen to get the right one in time.
"""

from toolchain.ethosu.payload import Payload
from toolchain.runners.qemu.board import Board
from toolchain.spec.errors import UserError

# For the top four bits of an address: the memory, and the NPU's port that leads there.
_MEMORIES = {0x7: ("flash", 1), 0x8: ("SRAM", 0), 0x6: ("DRAM", 1)}
_LINE = 32
_INVALIDATE, _CLEAN, _CLEAN_AND_INVALIDATE = 0xF5C, 0xF68, 0xF70
_QCONFIG, _REGIONCFG, _MEM_ATTR = 0x1C, 0x3C, 0x40


class Bus:
    def __init__(self, board: Board, registers: int) -> None:
        self._board, self._registers = board, registers
        self._ever_cleaned: set[int] = set()
        self._outputs: list[tuple[int, int]] = []

    def check_start(self, payload: Payload, commands: int, bases: list[int], fast_scratch_bytes: int) -> None:
        """The NPU is about to run."""
        done, choices = self.check_outputs(), self._board.word(self._registers + _REGIONCFG)
        self._ever_cleaned |= done[_CLEAN] | done[_CLEAN_AND_INVALIDATE]
        if not all(bases):
            raise UserError(f"the firmware gave the NPU no base address for region {bases.index(0)}")
        parts = [
            ("commands", commands, len(payload.commands), "NPU_QCONFIG", self._board.word(self._registers + _QCONFIG))
        ]
        sizes = {"weights": len(payload.weights), "scratch": payload.scratch_size, "fast scratch": fast_scratch_bytes}
        parts += [
            (name, bases[at], sizes[name], f"NPU_REGIONCFG_{at}", choices >> 2 * at) for at, name in enumerate(sizes)
        ]
        for name, address, size, setting, choice in (part for part in parts if part[2]):
            memory, port = _MEMORIES.get(address >> 28, (None, None))
            if memory is None or ("scratch" in name and memory == "flash"):
                raise UserError(f"the NPU cannot reach its {name} at {address:#x}; choose another linker section")
            if port != self._port(payload, choice & 3):
                raise UserError(
                    f"{setting} is {choice & 3}, which is not the port of the {memory} that holds the {name}"
                )
            if "scratch" in name and address % _LINE:
                raise UserError(f"the NPU's {name} shares a cache line with other data; align it to {_LINE} bytes")
            cleaned = done[_CLEAN_AND_INVALIDATE] | done[_CLEAN] if "scratch" in name else self._ever_cleaned
            if memory != "flash" and not _lines(address, size) <= cleaned:
                raise UserError(f"the firmware did not clean the data cache for the NPU's {name}")
        self._outputs = [(bases[1] + output.offset, output.size) for output in payload.outputs]

    def check_outputs(self) -> dict[int, set[int]]:
        """Gives the lines that each kind of operation was done on since the NPU last ran."""
        done: dict[int, set[int]] = {_INVALIDATE: set(), _CLEAN: set(), _CLEAN_AND_INVALIDATE: set()}
        for register, address in self._board.system_writes():
            done.get(register, set()).add(address // _LINE)
        if not all(_lines(*output) <= done[_INVALIDATE] for output in self._outputs):
            raise UserError("the firmware did not invalidate the data cache for the NPU's outputs")
        return done

    def _port(self, payload: Payload, choice: int) -> int:
        if "u85" in payload.accelerator:
            return self._board.word(self._registers + _MEM_ATTR + 4 * choice) >> 2 & 1
        return choice >> 1


def _lines(address: int, size: int) -> set[int]:
    return set(range(address // _LINE, (address + size - 1) // _LINE + 1))
