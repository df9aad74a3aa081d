"""Any name or text as C that means just that."""

import re
import zlib

from toolchain.config.templating import Filters

_LONGEST_NAME = 48
_BYTES_PER_LINE = 16
_PLAIN = re.compile(rb"[A-Za-z0-9 _.,:+=-]")


def identifier(model: str, case: str) -> str:
    """A prefix for symbols, macros, files and CMake targets. It is never used bare, so it may be a keyword."""
    whole = model if case == "default" else f"{model}_{case}"
    # C and C++ reserve the names that start with an underscore or hold two in a row.
    name = "_".join(re.findall(r"[A-Za-z0-9]+", whole))
    if not name[:1].isalpha():
        name = f"model_{name}".rstrip("_")
    return f"{name[:_LONGEST_NAME].rstrip('_')}_{zlib.crc32(whole.encode()):08x}" if len(name) > _LONGEST_NAME else name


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


FILTERS: Filters = {"c_string": string, "c_array": array, "c_list": number_list, "c_float": single_float}
