"""Runs a firmware from one function to another, serves its NPU meanwhile, and explains how it died."""

import re
from collections.abc import Callable

from toolchain.runners.qemu.board import LR, PC, SP, Board
from toolchain.runners.qemu.elf import Elf
from toolchain.runners.qemu.npu import REGISTERS, Npu
from toolchain.spec.errors import UserError

_FAULTS = {2: "an NMI", 3: "a hard fault", 4: "a memory fault", 5: "a bus fault", 6: "a usage fault"}
"""The faults by their places in the vector table."""
_ENDS = {"abort": "aborted", "et_pal_abort": "aborted", "_exit": "exited", "hal_platform_release": "gave up"}
_ERROR = re.compile(r"(?m)^(?:ERROR - |E: |[EF] \[).*")
_DRIVER_ERROR = re.compile(r"(?m)^E: ")
_POOL_IS_FULL = re.compile(r"Failed to allocate|Could not allocate memory|Memory allocation failed")
_MOST_ERRORS = 3


class FirmwareError(UserError):
    pass


class Firmware:
    def __init__(self, board: Board, elf: Elf, npu: Npu) -> None:
        self.board, self.elf, self._npu = board, elf, npu
        self._hooks: dict[int, Callable[[], None]] = {}
        npu.attach(board)
        self.on(elf["ethosu_init"], lambda: board.set_register(1, REGISTERS))
        for place, fault in _FAULTS.items():
            self.on(board.word(4 * place) & ~1, lambda fault=fault: self._fault(fault))  # type: ignore[misc]
        for name in _ENDS.keys() & elf.symbols.keys():
            self.on(elf[name], lambda name=name: self._fail(_ENDS[name]))  # type: ignore[misc]

    def on(self, address: int, hook: Callable[[], None] | None) -> None:
        """The hook is called whenever the CPU is about to execute that address. None removes it."""
        if bool(hook) != (address in self._hooks):
            self.board.set_breakpoint(address, bool(hook))
        if hook:
            self._hooks[address] = hook
        else:
            self._hooks.pop(address, None)

    def run_to(self, address: int) -> None:
        board = self.board
        board.set_breakpoint(address, True)
        while True:
            try:
                is_write = board.resume()
            except TimeoutError:
                board.halt()
                self._fail(f"hangs in {self.elf.function_at(board.register(PC))}")
            if is_write:
                self._npu.complete_write()
            elif (reached := board.register(PC)) == address:
                return board.set_breakpoint(address, False)
            else:
                self._hooks[reached]()
                board.step()

    def call(self, function: int, argument: int) -> int:
        """The CPU must be between two calls, where no caller's register is live. It is there again afterwards."""
        back = self.board.register(PC) & ~1
        self.board.set_register(LR, back | 1)
        self.board.set_register(0, argument)
        self.board.set_register(PC, function)
        self.run_to(back)
        return self.board.register(0)

    def check_log(self) -> None:
        if _ERROR.search(self.board.log):
            self._fail("logged an error")

    def _fault(self, fault: str) -> None:
        stacked_pc = self.board.word(self.board.register(SP) + 24)
        self._fail(f"had {fault} in {self.elf.function_at(stacked_pc)}")

    def _fail(self, ending: str) -> None:
        errors = [line.strip().removeprefix("ERROR - ") for line in _ERROR.findall(self.board.log)[:_MOST_ERRORS]]
        said = f": {' | '.join(errors)}" if errors else ""
        # The prebuilt runner cuts the driver's own lines off after "E: ", so the log cannot name a mismatch.
        cause = f"{self._npu.mismatch}; " if self._npu.mismatch and _DRIVER_ERROR.search(self.board.log) else ""
        if _POOL_IS_FULL.search(self.board.log):
            cause = "a memory pool is too small for this program; "
        raise FirmwareError(f"{cause}the firmware {ending}{said}")
