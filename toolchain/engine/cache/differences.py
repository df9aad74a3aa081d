"""Says in words which ingredients differ between two actions."""

from collections.abc import Iterator
from typing import Any

import msgspec

from toolchain.engine.cache.action import Action


def differences(before: Action, after: Action) -> Iterator[str]:
    old, new = (_flatten(msgspec.json.decode(action.params)) for action in (before, after))
    for name in _changed(old, new):
        if name != "digest":  # The file behind it is named among the observations.
            yield f"{name} went from {old.get(name, 'its default')} to {new.get(name, 'its default')}"
    for name in _changed(before.inputs, after.inputs):
        yield f"the input {name} changed"
    yield from tool_changes(before.tools, after.tools, "{} went from {} to {}", "{} changed")


def tool_changes(old: dict[str, str], new: dict[str, str], with_versions: str, without: str) -> Iterator[str]:
    """`with_versions` is the sentence for a tool whose version differs, and `without` for any other difference."""
    for name in _changed(old, new):
        versions = [tools.get(name, "absent").partition(" ")[0] for tools in (old, new)]
        named_versions = versions[0] != versions[1] and "." in versions[0] + versions[1]
        yield (with_versions if named_versions else without).format(name, *versions)


def _changed(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def _flatten(value: Any, name: str = "") -> dict[str, str]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {name: msgspec.json.encode(value).decode()}
    nested = (_flatten(item, f"{name}.{key}" if name else key) for key, item in value.items())
    return {key: text for flat in nested for key, text in flat.items()}
