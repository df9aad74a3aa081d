"""Decides for one step whether to reuse or to run. Which step comes next, and on which thread, is up to doit."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import msgspec

from toolchain.engine.cache.action import Action, ActionError, Record, Span
from toolchain.engine.cache.store import DamagedBlobError, Store
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.graph.step import Finished, Outcome, Stage, Step
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers.failures import describe_os_error

if TYPE_CHECKING:
    from toolchain.engine.remote.shared_cache import SharedCache

_REPAIRS = 3


class Executor(Protocol):
    def run(self, stage: Stage, action: Action) -> Finished: ...


class Builder:
    def __init__(self, store: Store, folder: BuildFolder, probes: Probes, executor: Callable[[], Executor]) -> None:
        """`executor` is called only when something has to run, so that a cached build never loads it."""
        self.store = store
        self.folder = folder
        self.probes = probes
        self.always = False
        self.shared: SharedCache | None = None
        self.on_start: Callable[[Step], None] = lambda step: None
        self.on_outcome: Callable[[Step, Outcome], None] = lambda step, outcome: None
        self.outcomes: dict[Step, Outcome] = {}
        self._executor = executor
        self._step_locks: dict[Step, threading.Lock] = {}

    def action(self, step: Step, record_of: Callable[[Step], Record | None] | None = None) -> Action | None:
        """None while a step that feeds it has no outputs."""
        inputs = {name: constant.digest for name, constant in step.constants.items()}
        for feed in step.feeds:
            record = (record_of or self._record)(feed.step)
            if record is None:
                return None
            for name, digest in record.outputs.items():
                if name.endswith(feed.endings):
                    inputs[feed.renamed or name] = digest
        return Action(step.stage.function, msgspec.Raw(step.params), inputs, step.stage.tools)

    def look_up(self, key: str) -> Record | None:
        entry = self.store.entry(key)
        return next((record for record in entry.records if self.probes.hold(record.observed)), None) if entry else None

    def look_up_shared(self, key: str) -> Record | None:
        return self.shared.find(key, self.probes) if self.shared else None

    def reuse(self, step: Step, *, fetch: bool = False) -> bool:
        """Settles the step if that takes no more than the cache, or the shared one. Call it on its feeds first."""
        if step in self.outcomes:
            return self.outcomes[step].record is not None
        action = None if self.always else self.action(step)
        with contextlib.suppress(OSError):  # `build` will meet it again, and report it.
            if action and (outcome := self._cached(step, action) or (fetch and self._fetched(step, action))):
                self._settle(step, outcome)
                return True
        return False

    def build(self, step: Step) -> Outcome:
        """Builds the step, and first whatever feeds it. Safe to call from many threads."""
        for feed in step.feeds:
            if feed.step not in self.outcomes:
                self.build(feed.step)
        with self._step_locks.setdefault(step, threading.Lock()):
            if step not in self.outcomes:
                self._settle(step, self._attempt(step, reuse=not self.always))
            return self.outcomes[step]

    def read(self, step: Step, name: str) -> bytes | None:
        """An output of a step that has been built; None if it cannot be had."""
        self._restore(step, lambda output: output == name)
        record = self._record(step)
        with contextlib.suppress(DamagedBlobError):
            return self.store.read(record.outputs[name]) if record else None
        return None

    def _record(self, step: Step) -> Record | None:
        outcome = self.outcomes.get(step)
        return outcome.record if outcome else None

    def _settle(self, step: Step, outcome: Outcome) -> None:
        self.outcomes[step] = outcome
        self.on_outcome(step, outcome)

    def _attempt(self, step: Step, *, reuse: bool) -> Outcome:
        try:
            for _ in range(_REPAIRS):
                with contextlib.suppress(DamagedBlobError):  # Damaged or collected under our feet: go round again.
                    return self._reuse_or_run(step, reuse)
            error = ActionError(f"files keep vanishing from the cache in {self.store.location}")
        except ActionError as failure:
            error = failure
        except OSError as failure:
            error = ActionError(describe_os_error(failure))
        with contextlib.suppress(OSError):  # The disk may be full; the message still reaches the terminal.
            self.folder.show_failure(step, error.log or error.message.encode(errors="replace") + b"\n")
        return Outcome("failed", span=error.span, error=error)

    def _reuse_or_run(self, step: Step, reuse: bool) -> Outcome:
        action = self.action(step)
        if action and reuse and (outcome := self._cached(step, action) or self._fetched(step, action)):
            return outcome
        for feed in step.feeds if action else ():
            self._restore(feed.step, lambda name, endings=feed.endings: name.endswith(endings))  # type: ignore[misc]
        if (action := self.action(step)) is None:
            return Outcome("blocked")
        with self.store.claim(action.key()):
            return (reuse and self._cached(step, action)) or self._run(step, action)

    def _cached(self, step: Step, action: Action) -> Outcome | None:
        key = action.key()
        if (record := self.look_up(key)) is None:
            return None
        try:
            report = self._deliver(step, key, record)
        except DamagedBlobError:
            return None
        self.store.mark_used(key)
        if self.shared:
            self.shared.publish(key, record, is_new=False)
        return Outcome("cached", action, record, report)

    def _fetched(self, step: Step, action: Action) -> Outcome | None:
        """Brings only the files that people see. The others come if and when a step that needs them runs."""
        started, key, stage = time.monotonic(), action.key(), step.stage
        if self.shared is None or (record := self.look_up_shared(key)) is None:
            return None
        reports = [digest for name, digest in record.outputs.items() if name == stage.report]
        if not all(map(self.shared.download, {*reports, *self.folder.wanted(step, record).values()})):
            return None
        try:
            if stage.report:
                msgspec.json.decode(self.store.read(record.outputs[stage.report]), type=step.report_type)
            report = self._deliver(step, key, record)
        except (KeyError, msgspec.DecodeError, UnicodeDecodeError):
            self.shared.refuse(f"a malformed {stage.report}")
            return None
        except DamagedBlobError:
            return None
        self.store.remember(action, record)
        self.shared.note_present(key, record)
        return Outcome("fetched", action, record, report, Span.since(started))

    def _run(self, step: Step, action: Action) -> Outcome:
        self.on_start(step)
        for constant in step.constants.values():
            self.store.put(constant.data)
        try:
            finished = self._executor().run(step.stage, action)
        except ActionError:
            self._verify_inputs(action)
            if self.always:  # The cached success has just been shown not to repeat.
                self.store.forget(action.key())
            raise
        self._verify_inputs(action)
        if finished.cacheable:
            self.store.remember(action, finished.record)
            if self.shared:
                self.shared.publish(action.key(), finished.record, is_new=True)
        report = self._deliver(step, action.key(), finished.record)
        return Outcome("ran", action, finished.record, report, finished.span)

    def _verify_inputs(self, action: Action) -> None:
        """An input that was damaged while the stage ran must not shape a cached result."""
        for digest in action.inputs.values():
            if not self.store.holds(digest):
                raise DamagedBlobError(digest)

    def _deliver(self, step: Step, key: str, record: Record) -> bytes | None:
        report = self.store.read(record.outputs[step.stage.report]) if step.stage.report else None
        self.folder.show(step, key, record)
        return report

    def _restore(self, step: Step, needed: Callable[[str], bool]) -> None:
        """Runs a step again if an output of it that is now needed is in neither cache."""
        obtain = self.shared.download if self.shared else self.store.holds
        with self._step_locks.setdefault(step, threading.Lock()):
            record = self._record(step)
            if record and not all(obtain(digest) for name, digest in record.outputs.items() if needed(name)):
                self._settle(step, self._attempt(step, reuse=False))
