"""Byte counts as people write them."""

import re

_UNITS = {"": 1, "b": 1, "kb": 1000, "mb": 1000**2, "gb": 1000**3}
_UNITS |= {prefix + suffix: 1024**power for power, prefix in enumerate("kmg", 1) for suffix in ("", "ib")}


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", str(size).lower())
    if not match or match.group(2) not in _UNITS:
        raise ValueError(f'"{size}" is not a size; write a number of bytes, or for example "256 KiB" or "2 MB"')
    return int(float(match.group(1)) * _UNITS[match.group(2)])


def format_size(size: int) -> str:
    for unit, scale in (("GiB", 1024**3), ("MiB", 1024**2), ("KiB", 1024)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
