"""The prefix of a bundle's symbols, macros, files and CMake targets. It is never used bare, so it may be a keyword."""

import re
import zlib
from collections.abc import Iterable

_LONGEST_NAME = 48

CaseName = tuple[str, str]
"""A model and one of its cases."""


def identifier(model: str, case: str) -> str:
    whole = _joined(model, case)
    # C and C++ reserve the names that start with an underscore or hold two in a row.
    name = "_".join(re.findall(r"[A-Za-z0-9]+", whole))
    if not name[:1].isalpha():
        name = f"model_{name}".rstrip("_")
    return _with_hash(name, whole) if len(name) > _LONGEST_NAME else name


def distinct_identifiers(cases: Iterable[CaseName]) -> dict[CaseName, str]:
    """Where several cases would have the same macros, the one that is spelt most like them keeps the plain name.

    The others get a hash. Firmware uses these names, so a case that has no rival never changes its own.
    """
    rivals: dict[str, list[CaseName]] = {}
    for case in cases:
        rivals.setdefault(identifier(*case).upper(), []).append(case)
    names = {}
    for group in rivals.values():
        first = min(group, key=lambda case: (identifier(*case) != _joined(*case), case))
        for case in group:
            names[case] = identifier(*case) if case == first else _with_hash(identifier(*case), ":".join(case))
    return names


def may_collide(model: str, other: str) -> bool:
    """Whether a case of one model could get the identifier of a case of the other."""
    prefix, another = (identifier(name, "default").upper() + "_" for name in (model, other))
    return prefix.startswith(another) or another.startswith(prefix)


def _joined(model: str, case: str) -> str:
    return model if case == "default" else f"{model}_{case}"


def _with_hash(name: str, text: str) -> str:
    return f"{name[:_LONGEST_NAME].rstrip('_')}_{zlib.crc32(text.encode()):08x}"
