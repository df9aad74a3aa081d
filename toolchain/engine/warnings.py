"""Warns of faults that slow a build down without failing it. Each kind is printed once for the process."""

import sys
import threading

_given: dict[str, str] = {}
_lock = threading.Lock()


def warn_once(kind: str, message: str) -> None:
    with _lock:
        if kind not in _given:
            _given[kind] = "".join(character if character.isprintable() else "?" for character in message)
            print(f"WARNING: {_given[kind]}.", file=sys.stderr, flush=True)


def warnings_given() -> list[str]:
    return list(_given.values())
