"""The register file. An operation takes its operands from registers, which keep their values until set again."""

from .decoder import Command
from .errors import DamagedPayload


class Registers(dict[str, Command]):
    """For each register, the command that set it last."""

    def __missing__(self, register: str) -> Command:
        # On a device it would hold whatever the previous inference left there.
        raise DamagedPayload(f"needs {register}, which no command has set")

    def number(self, register: str, field: str = "value") -> int:
        return self[register].numbers[field]

    def size(self, register: str) -> int:
        """The size that `<register>_M1` holds less one."""
        return self.number(f"{register}_M1") + 1

    def mode(self, register: str, field: str = "mode") -> str:
        return self[register].modes[field]
