"""Any name or text as C that means just that."""

import re

from toolchain.config.templating import Filters

_BYTES_PER_LINE = 16
_PLAIN = re.compile(rb"[A-Za-z0-9 _.,:+=-]")


def string(text: str) -> str:
    """Octal, since a hex escape would swallow the digits after it. That also defuses trigraphs and comments."""
    units = (bytes([byte]) for byte in text.encode(errors="surrogateescape"))
    return '"{}"'.format("".join(unit.decode() if _PLAIN.match(unit) else f"\\{unit[0]:03o}" for unit in units))


def array(data: bytes) -> str:
    """The body of an initializer. C has no empty array, so no bytes become one."""
    data = data or b"\0"
    lines = (data[start : start + _BYTES_PER_LINE] for start in range(0, len(data), _BYTES_PER_LINE))
    return "\n".join(f"    0x{line.hex(',').replace(',', ', 0x')}," for line in lines)


def number_list(values: list[int]) -> str:
    return "{{{}}}".format(", ".join(map(str, values or [0])))


def single_float(value: float) -> str:
    """Nine digits hold every float exactly."""
    return f"{value:.8e}f"


def whole_lines(size: int) -> int:
    """The size in bytes, up to the end of its last cache line."""
    return size + -size % 32


FILTERS: Filters = {
    "c_lines": whole_lines,
    "c_string": string,
    "c_array": array,
    "c_list": number_list,
    "c_float": single_float,
}
