"""Says which ingredient of a step's key differs between two of its versions."""

from collections.abc import Iterator
from typing import Any

import msgspec

from toolchain.engine.cache.action import Action, Record
from toolchain.engine.graph.build_folder import Version
from toolchain.engine.graph.builder import Builder
from toolchain.engine.graph.step import Step

_SUBJECTS = {"file": "{}", "folder": "the listing of {}/", "env": "the variable {}", "package": "the package {}"}


class Foresight:
    """What a build would do, found without running or copying anything."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._records: dict[Step, Record | None] = {}

    def action(self, step: Step) -> Action | None:
        return self._builder.action(step, self.record)

    def record(self, step: Step) -> Record | None:
        if step not in self._records:
            action = self.action(step)
            key = action.key() if action else None
            self._records[step] = (self._builder.look_up(key) or self._builder.look_up_shared(key)) if key else None
        return self._records[step]

    def is_current(self, step: Step) -> bool:
        record = self.record(step)
        return record is not None and self._builder.folder.shows(step, record)

    def explain(self, step: Step) -> str:
        action, record = self.action(step), self.record(step)
        if action is None:
            waiting = [feed.step.stage.name for feed in step.feeds if self.record(feed.step) is None]
            return f"waits for {waiting[0]}, and runs only if its own inputs then differ"
        stamp = self._builder.folder.stamp(step.folder, step.label)
        if record and stamp.current == Version(action.key(), record.observed):
            changes = self._changes(stamp.previous, action)
            state = "up to date" if self.is_current(step) else "cached, and its files will be restored"
            return f"{state}; its key last changed because {changes}" if changes else state
        changes = self._changes(stamp.current, action)
        if record and not self._builder.look_up(action.key()):
            return "in the shared cache"
        if record:
            return f"cached; since it was last built here, {changes}" if changes else "cached"
        if changes:
            return f"will run because {changes}"
        if stamp.current:
            return "will run because its result is not in the cache: it was forgotten, collected or not cacheable"
        return "will run because it has not been built here"

    def _changes(self, earlier: Version | None, action: Action) -> str:
        if earlier is None:
            return ""
        changes = []
        for question, answer in earlier.observed.items():
            if self._builder.probes.answer(question) != answer:
                kind, _, subject = question.partition(":")
                changes.append(f"{_SUBJECTS[kind].format(subject)} changed")
        if entry := self._builder.store.entry(earlier.key):
            changes += _differences(msgspec.json.decode(entry.action, type=Action), action)
        return "; ".join(changes)


def _differences(before: Action, after: Action) -> Iterator[str]:
    old, new = (_flatten(msgspec.json.decode(action.params)) for action in (before, after))
    for name in _changed(old, new):
        if name != "digest":  # The file behind it is named among the observations.
            yield f"{name} went from {old.get(name, 'its default')} to {new.get(name, 'its default')}"
    for name in _changed(before.inputs, after.inputs):
        yield f"the input {name} changed"
    yield from tool_changes(before.tools, after.tools, "{} went from {} to {}", "{} changed")


def tool_changes(old: dict[str, str], new: dict[str, str], with_versions: str, without: str) -> Iterator[str]:
    """The last two are the wordings, for a tool whose version tells the difference and for any other."""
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
