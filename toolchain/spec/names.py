"""Names of models and cases become folders, task names and shell words, so they are kept to a safe alphabet."""

import re

# A plus that could be read as an escape is escaped too, which keeps the mapping reversible.
_UNSAFE = re.compile(r"[^A-Za-z0-9_.+-]|\+(?=[0-9A-F]{2})|^\.")
_ESCAPE = re.compile(rb"\+([0-9A-F]{2})")
_UNSAFE_IN_PATTERN = re.compile(r"[^A-Za-z0-9_.+*-]|^\.")


def _as_hex(match: re.Match[str]) -> str:
    return "".join(f"+{byte:02X}" for byte in match.group().encode(errors="surrogateescape"))


def escape(name: str) -> str:
    return _UNSAFE.sub(_as_hex, name)


def unescape(name: str) -> str:
    return _ESCAPE.sub(lambda match: bytes([int(match.group(1), 16)]), name.encode()).decode(errors="surrogateescape")


def escape_pattern(pattern: str) -> str:
    """Lets a selector spell a name either as its author did or as it is escaped."""
    return _UNSAFE_IN_PATTERN.sub(_as_hex, pattern)


def matches(pattern: str, name: str) -> bool:
    """`*` is the only wildcard."""
    if "*" not in pattern:
        return pattern == name
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name) is not None
