"""A user's vela.ini, as people type it, in the strict form that Vela takes.

Vela reads the file in Python and again in C++, and a comment after a value or another letter case trips one of them.
"""

import configparser
import io
import math
import re
from pathlib import Path

from toolchain.spec.errors import UsageError
from toolchain.spec.text import decode_text

_MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_CHOICES: dict[str, tuple[str, ...]] = dict.fromkeys(("axi0_port", "axi1_port"), _MEMORIES)
_CHOICES |= dict.fromkeys(("const_mem_area", "arena_mem_area", "cache_mem_area"), ("Axi0", "Axi1"))
_COUNTS = ("burst_length", "read_latency", "write_latency", "max_reads", "max_writes", "ports_used")
_REAL = ("core_clock", *(f"{memory}_clock_scale" for memory in _MEMORIES))
_WHOLE = ("arena_cache_size", *(f"{memory}_{count}" for memory in _MEMORIES for count in _COUNTS))
_KEYS = {key.lower(): key for key in (*_CHOICES, *_REAL, *_WHOLE, "inherit")}


class _Parser(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return _KEYS.get(optionstr.lower(), optionstr)


def strict_vela_ini(path: Path, shown_as: str) -> str:
    # A comment in a Windows code page does no harm.
    lines = decode_text(path.read_bytes(), shown_as, errors="replace").splitlines()
    parser, strict = _Parser(), io.StringIO()
    try:
        parser.read_file((re.sub(r"[;#].*", "", line).strip() for line in lines), shown_as)
    except configparser.Error as error:
        raise UsageError(f"{shown_as}: not an INI file: {' '.join(error.message.split())[:300]}") from None
    for section in parser.sections():
        for key, value in parser.items(section):
            try:
                parser[section][key] = _parent(parser, section) if key == "inherit" else _value(key, value)
            except ValueError as error:
                raise UsageError(f'{shown_as}: `{key}` in [{section}] is "{value}", but {error}') from None
    parser.write(strict, space_around_delimiters=False)
    return strict.getvalue()


def _value(key: str, value: str) -> str:
    if choices := _CHOICES.get(key):
        if found := [choice for choice in choices if choice.lower() == value.lower()]:
            return found[0]
        raise ValueError(f"must be one of {', '.join(choices)}")
    if key in _REAL and not (
        re.fullmatch(r"(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", value) and 0 < float(value) < math.inf
    ):
        raise ValueError("must be a positive number without a unit, such as 0.5 or 500e6")
    if key in _WHOLE and not re.fullmatch("[0-9]+", value):
        raise ValueError("must be a whole number without a unit")
    return value


def _parent(parser: _Parser, section: str) -> str:
    seen = [section]
    while parent := parser.get(seen[-1], "inherit", fallback=None):
        if not parser.has_section(parent):
            raise ValueError(f"there is no section [{parent}]")
        if parent in seen:
            raise ValueError("that leads round in a circle")
        seen.append(parent)
    return parser[section]["inherit"]
