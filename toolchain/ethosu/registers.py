"""The register file. An operation takes its operands from registers, which keep their values until set again."""

from .decoder import Command
from .errors import DamagedPayload


class Registers:
    def __init__(self) -> None:
        self._last_set: dict[str, Command] = {}

    def set(self, command: Command) -> None:
        self._last_set[command.name] = command

    def copy(self) -> "Registers":
        copied = Registers()
        copied._last_set = self._last_set.copy()
        return copied

    def number(self, register: str, field: str = "value") -> int:
        return self._get(register).numbers[field]

    def size(self, register: str) -> int:
        """The size that `<register>_M1` holds less one."""
        return self.number(f"{register}_M1") + 1

    def mode(self, register: str, field: str = "mode") -> str:
        return self._get(register).modes[field]

    def set_at(self, register: str) -> int:
        """The offset of the command that gave the register its value."""
        return self._get(register).offset

    def _get(self, register: str) -> Command:
        # On a device it would hold whatever the previous inference left there.
        if register not in self._last_set:
            raise DamagedPayload(f"needs {register}, which no command has set")
        return self._last_set[register]
