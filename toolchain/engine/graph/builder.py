"""Decides for one step whether to reuse or to run. It knows nothing of order, threads or the build folder."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Protocol

import msgspec

from toolchain.engine.cache.action import Action, ActionError, Record, Span
from toolchain.engine.cache.store import DamagedBlobError, Store
from toolchain.engine.graph.step import Finished, Outcome, Rule, Step, declared_name
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers.failures import describe_os_error
from toolchain.engine.workers.protocol import OnProgress, Progress

if TYPE_CHECKING:
    from toolchain.engine.remote.shared_cache import SharedCache

REPAIRS = 3
"""How often a file that is damaged, or collected by another process, is made again before we give up."""

Wanted = Callable[[Record], Iterable[str]]
"""Picks the digests that a caller needs out of a record."""


class Executor(Protocol):
    def run(self, rule: Rule, action: Action, on_progress: OnProgress) -> Finished: ...


class Builder:
    """A builder's methods are safe to call from many threads, once the steps that feed their argument are built."""

    def __init__(
        self, store: Store, probes: Probes, executor: Executor, shared: "SharedCache | None", *, always: bool
    ) -> None:
        self.store = store
        self.probes = probes
        self.shared = shared
        self.outcomes: dict[Step, Outcome] = {}
        self.on_start: Callable[[Step], None] = lambda step: None
        self.on_progress: Callable[[Step, Progress], None] = lambda step, progress: None
        self.on_rebuilt: Callable[[Step], None] = lambda step: None
        self._executor = executor
        self.always = always
        self._locks: dict[Step, threading.Lock] = {}

    def look_up(self, key: str) -> Record | None:
        for record in entry.records if (entry := self.store.entry(key)) else ():
            if not record.observed or self.probes.hold(record.observed):
                return record
        return None

    def look_up_shared(self, key: str) -> Record | None:
        return self.shared.find(key, self.probes) if self.shared else None

    def reuse(self, step: Step, *, fetch: bool = False) -> Outcome | None:
        """The step's outcome, if that takes no more than the local cache, or with `fetch` the shared one."""
        with self._lock(step):
            outcome = self.outcomes.get(step)
            if outcome or self.always or (action := step.action(self._record)) is None:
                return outcome
            try:
                outcome = self._cached(step, action) or (self._fetched(step, action) if fetch else None)
            except OSError:  # `build` will meet the same error, and report it.
                return None
            if outcome:
                self.outcomes[step] = outcome
            return outcome

    def build(self, step: Step) -> Outcome:
        with self._lock(step):
            if step not in self.outcomes:
                self.outcomes[step] = self._attempt(step, reuse=not self.always)
            return self.outcomes[step]

    def obtain(self, digests: Iterable[str]) -> bool:
        """Whether the local store holds them all, after fetching those that it lacks."""
        return all(map(self.shared.download if self.shared else self.store.holds, digests))

    def restore(self, step: Step, wanted: Wanted) -> None:
        """Runs a built step again if an output of it that is now wanted is in neither cache."""
        with self._lock(step):
            record = self._record(step)
            if record is None or self.obtain(wanted(record)):
                return
            self.outcomes[step] = self._attempt(step, reuse=False)
        self.on_rebuilt(step)

    def read(self, step: Step, name: str) -> bytes | None:
        """An output of a built step, or None if it cannot be had."""
        for is_restored in (False, True):
            if is_restored:
                self.restore(step, lambda record: [record.outputs[name]])
            with contextlib.suppress(DamagedBlobError):
                return self.store.read(record.outputs[name]) if (record := self._record(step)) else None
        return None

    def _lock(self, step: Step) -> threading.Lock:
        return self._locks.setdefault(step, threading.Lock())

    def _record(self, step: Step) -> Record | None:
        outcome = self.outcomes.get(step)
        return outcome.record if outcome else None

    def _attempt(self, step: Step, *, reuse: bool) -> Outcome:
        try:
            for _ in range(REPAIRS):
                with contextlib.suppress(DamagedBlobError):
                    return self._reuse_or_run(step, reuse)
            error = vanishing_files(self.store)
        except ActionError as failure:
            error = failure
        except OSError as failure:
            error = ActionError(describe_os_error(failure))
        return Outcome("failed", span=error.span, error=error)

    def _reuse_or_run(self, step: Step, reuse: bool) -> Outcome:
        action = step.action(self._record)
        if action and reuse and (outcome := self._cached(step, action) or self._fetched(step, action)):
            return outcome
        for feed in step.feeds if action else ():
            self.restore(feed.step, lambda record, feed=feed: feed.digests(record).values())  # type: ignore[misc]
        if (action := step.action(self._record)) is None:
            return Outcome("blocked")
        with self.store.claim(action.key()):
            return (reuse and self._cached(step, action)) or self._run(step, action)

    def _cached(self, step: Step, action: Action) -> Outcome | None:
        key = action.key()
        if (record := self.look_up(key)) is None:
            return None
        try:
            report = self.report(step, record)
        except DamagedBlobError:
            return None
        self.store.mark_used(key)
        if self.shared:
            self.shared.publish(step, key, record, is_new=False)
        return Outcome("cached", key, record, report)

    def _fetched(self, step: Step, action: Action) -> Outcome | None:
        """Brings the record and the report. Other files come when a task shows them, or a step that runs reads them."""
        started, key, report = time.monotonic(), action.key(), None
        if self.shared is None or (record := self.look_up_shared(key)) is None:
            return None
        try:
            if step.rule.report:
                self.shared.download(record.outputs[step.rule.report])
                report = self.store.read(record.outputs[step.rule.report])
                msgspec.json.decode(report, type=step.report_type)
        except (KeyError, msgspec.DecodeError, UnicodeDecodeError):
            self.shared.refuse(f"a malformed {step.rule.report}")
            return None
        except DamagedBlobError:
            return None
        self.store.remember(action, record)
        self.shared.note_present(key, record)
        return Outcome("fetched", key, record, report, Span.since(started))

    def _run(self, step: Step, action: Action) -> Outcome:
        self.on_start(step)
        for constant in step.constants:
            self.store.put(constant.data)
        try:
            finished = self._executor.run(step.rule, action, functools.partial(self.on_progress, step))
        except ActionError:
            self._verify_inputs(action)
            if self.always:  # The cached success has just been shown not to repeat.
                self.store.forget(action.key())
            raise
        self._verify_inputs(action)
        _refuse_undeclared(step.rule, finished.record)
        if finished.cacheable:
            self.store.remember(action, finished.record)
            if self.shared:
                self.shared.publish(step, action.key(), finished.record, is_new=True)
        return Outcome("ran", action.key(), finished.record, self.report(step, finished.record), finished.span)

    def _verify_inputs(self, action: Action) -> None:
        """An input that was damaged while the stage ran must not shape a cached result."""
        for digest in action.inputs.values():
            if not self.store.holds(digest):
                raise DamagedBlobError(digest)

    def report(self, step: Step, record: Record) -> bytes | None:
        return self.store.read(record.outputs[step.rule.report]) if step.rule.report else None


def vanishing_files(store: Store) -> ActionError:
    return ActionError(f"files keep vanishing from the cache in {store.location}")


def _refuse_undeclared(rule: Rule, record: Record) -> None:
    """No later step could take such a file, and it would be missed in silence."""
    for name in record.outputs:
        if rule.outputs is not None and declared_name(name) not in rule.outputs:
            raise ActionError(f"it wrote {name}, which its stage does not declare")
