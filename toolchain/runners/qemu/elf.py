"""The symbols of a 32-bit Arm executable. A general ELF library takes a second for the 20,000 of a runner."""

import struct
from pathlib import Path

from toolchain.spec.errors import UserError

_MAGIC, _ARM = b"\x7fELF\x01\x01", 40
_SECTION, _SYMBOL = struct.Struct("<10I"), struct.Struct("<3I2BH")
_SYMBOL_TABLE, _FUNCTION = 2, 2


class Elf:
    def __init__(self, path: Path, title: str) -> None:
        self.path, self.title = path, title
        self.symbols: dict[str, int] = {}
        self._functions: list[tuple[int, int, str]] = []
        data = path.read_bytes()
        if not data.startswith(_MAGIC) or int.from_bytes(data[18:20], "little") != _ARM:
            raise UserError(f"{title} is not an ELF file for a Cortex-M")
        try:
            self._read_symbols(data)
        except (struct.error, ValueError, IndexError):
            raise UserError(f"{title} is damaged or cut short") from None

    def __getitem__(self, name: str) -> int:
        if name not in self.symbols:
            raise UserError(f"{self.title} has no symbol {name}; docs/firmware.md says what it must be")
        return self.symbols[name]

    def function_at(self, address: int) -> str:
        return next((name for start, size, name in self._functions if start <= address < start + size), hex(address))

    def _read_symbols(self, data: bytes) -> None:
        (start,), (count,) = struct.unpack_from("<I", data, 32), struct.unpack_from("<H", data, 48)
        sections = [_SECTION.unpack_from(data, start + number * _SECTION.size) for number in range(count)]
        for _, kind, _, _, offset, length, link, *_ in sections:
            if kind != _SYMBOL_TABLE:
                continue
            names = sections[link][4]
            for at, address, size, info, *_ in _SYMBOL.iter_unpack(data[offset : offset + length]):
                name = data[names + at : data.index(0, names + at)].decode(errors="replace")
                if info & 15 == _FUNCTION:
                    address &= ~1  # The lowest bit says that it is Thumb code.
                    self._functions.append((address, size, name))
                self.symbols[name] = address
