"""Names of models and cases become folders, task names and shell words, so they are kept to a safe alphabet."""

import functools
import hashlib
import re

# A plus that could be read as an escape is escaped too, which keeps the mapping reversible.
_UNSAFE = re.compile(r"[^A-Za-z0-9_.+-]|\+(?=[0-9A-F]{2})|^\.")
_ESCAPE = re.compile(rb"\+([0-9A-F]{2})")
_UNSAFE_IN_PATTERN = re.compile(r"[^A-Za-z0-9_.+*-]|^\.")
_LONGEST_FILE_NAME, _KEPT_OF_A_LONG_NAME = 255, 96


def _as_hex(match: re.Match[str]) -> str:
    return "".join(f"+{byte:02X}" for byte in match.group().encode(errors="surrogateescape"))


def escape(name: str) -> str:
    return _UNSAFE.sub(_as_hex, name)


def unescape(name: str) -> str:
    return _ESCAPE.sub(lambda match: bytes([int(match.group(1), 16)]), name.encode()).decode(errors="surrogateescape")


def escape_pattern(pattern: str) -> str:
    """Lets a selector spell a name either as its author did or as it is escaped."""
    return _UNSAFE_IN_PATTERN.sub(_as_hex, pattern)


def shortened(name: str, longest: int = _LONGEST_FILE_NAME) -> str:
    """An escaped name as a file's or folder's. One that is too long for that keeps its start, and gets a hash."""
    if len(name) <= longest:
        return name
    return f"{name[:_KEPT_OF_A_LONG_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


@functools.cache
def folder_of(*names: str) -> str:
    return "/".join(map(shortened, names))


def matches(pattern: str, name: str) -> bool:
    """`*` is the only wildcard. A long name may also be written as its folder is."""
    if "*" not in pattern:
        return pattern == name or pattern == shortened(name)
    return pattern == "*" or re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name) is not None
