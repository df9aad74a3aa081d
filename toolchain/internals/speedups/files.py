"""Loading a graph evaluates the schema's type hints for every value, and saving one sorts a copy for nothing."""

import typing
from collections.abc import Iterator
from typing import Any

from torch._export.serde import schema, serialize

from toolchain.internals.speedups import Patch

_get_type_hints = typing.get_type_hints
_hints: dict[type, dict[str, Any]] = {}


def patches() -> Iterator[Patch]:
    yield typing, "get_type_hints", _remembered_hints
    yield serialize, "canonicalize", lambda program, constants: program


def _remembered_hints(owner: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    if kwargs.get("globalns") is not vars(schema):
        return _get_type_hints(owner, *args, **kwargs)
    if owner not in _hints:
        _hints[owner] = _get_type_hints(owner, *args, **kwargs)
    return _hints[owner]
