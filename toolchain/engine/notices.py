"""Troubles that cost time but not the build. Each kind is told once, however many threads meet it."""

import sys
import threading

_told: dict[str, str] = {}
_lock = threading.Lock()


def warn_once(kind: str, message: str) -> None:
    with _lock:
        if kind not in _told:
            _told[kind] = "".join(character if character.isprintable() else "?" for character in message)
            print(f"WARNING: {_told[kind]}.", file=sys.stderr, flush=True)


def told() -> list[str]:
    return list(_told.values())
