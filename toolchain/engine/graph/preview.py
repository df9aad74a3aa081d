"""What a build would do, and why, found without running or copying anything."""

import contextlib
import functools
import os
from typing import Any

import msgspec

from toolchain.engine.cache.action import Action, Record
from toolchain.engine.cache.differences import differences
from toolchain.engine.cache.store import DamagedBlobError
from toolchain.engine.graph.build_folder import Stamp, Version
from toolchain.engine.graph.goal import Rounds
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.engine.graph.step import Outcome, Step
from toolchain.engine.graph.task import Task, with_needs
from toolchain.engine.observe.probes import describe_question, parts_of

_MOST_FILES_NAMED = 5


class Explanation(msgspec.Struct, frozen=True):
    text: str
    has_news: bool = False
    """False if the task is merely cached, or waits for another."""


class Preview:
    def __init__(self, scheduler: Scheduler) -> None:
        self._builder = scheduler.builder
        self._folder = scheduler.folder
        self.record = functools.cache(self._record)

    def tasks_of(self, goal: Rounds[Any]) -> list[Task]:
        """All that the goal asks for when it is sent the outcomes that are cached, and no others."""
        asked: dict[Task, None] = {}
        outcomes: dict[Task, Outcome] = {}
        with contextlib.suppress(StopIteration):
            tasks = next(goal)
            while True:
                for task in with_needs(tasks, asked):
                    asked[task] = None
                    if outcome := self._outcome(task.step):
                        outcomes[task] = outcome
                tasks = goal.send(outcomes)
        return list(asked)

    def action(self, step: Step) -> Action | None:
        return step.action(self.record)

    def _record(self, step: Step) -> Record | None:
        action = self.action(step)
        key = action.key() if action else None
        return (self._builder.look_up(key) or self._builder.look_up_shared(key)) if key else None

    def is_current(self, task: Task) -> bool:
        record = self.record(task.step)
        return record is not None and self._folder.shows(task, record)

    def explain(self, task: Task) -> Explanation:
        action, record = self.action(task.step), self.record(task.step)
        if action is None:
            waiting = next(feed.step.rule.name for feed in task.step.feeds if self.record(feed.step) is None)
            return Explanation(f"waits for {waiting}, and runs only if its own inputs then differ")
        stamp = self._folder.stamp(task.folder, task.layout.label) if task.layout else Stamp()
        if record is None:
            cause = "it has not been built here"
            if stamp.current:
                cause = "its result is not in the cache: it was forgotten, collected or not cacheable"
            return Explanation(f"will run because {self._changes(stamp.current, action) or cause}", True)
        if stamp.current == Version(action.key(), record.observed):
            changes, is_current = self._changes(stamp.previous, action), self.is_current(task)
            text = "up to date" if is_current else "cached, and its files will be restored"
            text += f"; its key last changed because {changes}" if changes else ""
            return Explanation(text, bool(changes) or not is_current)
        if not self._builder.look_up(action.key()):
            return Explanation("in the shared cache")
        if changes := self._changes(stamp.current, action):
            return Explanation(f"cached; since it was last built here, {changes}", True)
        return Explanation("cached")

    def _outcome(self, step: Step) -> Outcome | None:
        if record := self.record(step):
            with contextlib.suppress(DamagedBlobError):
                return Outcome("cached", record=record, report=self._builder.report(step, record))
        return None

    def _changes(self, earlier: Version | None, action: Action) -> str:
        if earlier is None:
            return ""
        changed = (asked for asked, was in earlier.observed.items() if self._builder.probes.answer(asked) != was)
        changes = list(dict.fromkeys(f"{self._describe(question, earlier)} changed" for question in changed))
        if entry := self._builder.store.entry(earlier.key):
            changes += differences(msgspec.json.decode(entry.action, type=Action), action)
        return "; ".join(changes)

    def _describe(self, question: str, earlier: Version) -> str:
        """A record has one digest for all of a tool's files, so those that are newer than it are named."""
        builder, edited = self._builder, []
        with contextlib.suppress(OSError):
            last_used = os.stat(builder.store.entry_path(earlier.key)).st_mtime_ns
            edited = builder.probes.packages.changed_files(*parts_of(question), last_used)
        return ", ".join(edited) if 0 < len(edited) <= _MOST_FILES_NAMED else describe_question(question)
