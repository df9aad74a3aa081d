"""Settles the tasks that goals ask for: it builds their steps, and shows their files in the build folder."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from toolchain.engine.cache.action import ActionError
from toolchain.engine.cache.store import DamagedBlobError
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.graph.builder import REPAIRS, Builder, vanishing_files
from toolchain.engine.graph.executors import Executors
from toolchain.engine.graph.goal import Outcomes, Rounds, Value
from toolchain.engine.graph.head_start import HeadStart, start_building
from toolchain.engine.graph.lookups import Lookups
from toolchain.engine.graph.step import Outcome, Step
from toolchain.engine.graph.task import Task, with_needs
from toolchain.engine.workers.failures import describe_os_error
from toolchain.engine.workers.protocol import Progress

StopsBuild = Callable[[Task, Outcome], bool]


class Listener:
    """Is told what happens, on whichever thread it happens."""

    def planned(self, total: int) -> None:
        pass

    def started(self, task: Task) -> None:
        pass

    def progressed(self, task: Task, progress: Progress) -> None:
        pass

    def settled(self, task: Task, outcome: Outcome) -> None:
        pass


class Scheduler:
    def __init__(self, builder: Builder, folder: BuildFolder, executors: Executors) -> None:
        self.builder = builder
        self.folder = folder
        self.executors = executors
        self.outcomes: dict[Task, Outcome] = {}
        self._is_local = not builder.shared and not builder.always
        self._listeners: list[Listener] = []
        self._tasks_of: dict[Step, list[Task]] = {}
        self._first_task: dict[Step, Task] = {}
        self._head_start = HeadStart(builder.build)
        builder.on_start, builder.on_progress, builder.on_rebuilt = self._on_start, self._on_progress, self._on_rebuilt

    @contextlib.contextmanager
    def telling(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def run(self, goal: Rounds[Value], stop_at: StopsBuild | None = None) -> Value:
        """With `stop_at`, a round starts no more tasks after an error, or after an outcome for which that is true."""
        outcomes: Any = None
        with self.executors:
            while True:
                try:
                    tasks = with_needs(goal.send(outcomes), self.outcomes)
                except StopIteration as end:
                    return end.value
                for listener in self._listeners:
                    listener.planned(len(self.outcomes) + sum(task not in self.outcomes for task in tasks))
                outcomes = self.settle(tasks, stop_at)

    def settle(self, tasks: Sequence[Task], stop_at: StopsBuild | None = None) -> Outcomes:
        """One round. Each task comes after its needs. One that was settled before has its files shown again."""
        # Making doit tasks of what is cached would cost more than looking it up.
        stale = self._reuse_all(tasks, may_start=stop_at is None and self.may_start_early)
        if stale and self.builder.shared:
            self._fetch(stale, self.builder.shared.at_once)
        if stale:
            from toolchain.engine.graph.doit_runner import run_in_order

            threads = self.executors.prepare(task.step.rule for task in stale)
            run_in_order(list(stale), functools.partial(self._build, stop_at), threads, keep_going=stop_at is None)
        return self.outcomes

    @property
    def may_start_early(self) -> bool:
        return self._is_local and self.executors.has_a_core_to_spare

    def start_early(self, task: Task) -> None:
        """Begins the step of a task that takes no other's files, and that a later round will probably ask for."""
        self._first_task.setdefault(task.step, task)
        start_building(self.builder.build, [task.step])

    def start_stale(self, tasks: Iterable[Task]) -> None:
        """Begins what is stale and ready among tasks that the next round is sure to ask for."""
        self._reuse_each(with_needs(tasks, self.outcomes), may_start=True)

    def read(self, task: Task, name: str) -> bytes | None:
        """An output of a settled task, or None if it cannot be had."""
        return self.builder.read(task.step, name)

    def _is_built(self, task: Task) -> bool:
        return task in self.outcomes and self.outcomes[task].record is not None

    def _is_ready(self, task: Task) -> bool:
        return all(map(self._is_built, task.needs))

    def _reuse_all(self, tasks: Sequence[Task], *, may_start: bool) -> dict[Task, None]:
        """Settles the tasks for which nothing has to run, and returns the others."""
        lookups = Lookups(self.builder, self.folder, len(tasks)) if self._is_local and tasks else None
        with self._head_start:
            waiting = [task for task in tasks if task.step not in self._head_start.steps]
            confirmed = lookups.confirm(waiting, self._is_built) if lookups else {}
            # These come first, since showing another task may remove files that were found untouched.
            for task, outcome in confirmed.items():
                self._record(task, outcome)
            others = [task for task in tasks if task not in confirmed]
            stale = self._reuse_each(others, may_start=may_start)
            if lookups:
                lookups.save({task: self.outcomes[task] for task in others if task not in stale})
        return stale

    def _reuse_each(self, tasks: Sequence[Task], *, may_start: bool) -> dict[Task, None]:
        stale: dict[Task, None] = {}
        for task in tasks:
            if (
                task.step in self._head_start.steps
                or not stale.keys().isdisjoint(task.needs)
                or not self._is_ready(task)
            ):
                stale[task] = None
            elif not self._reuse(task):
                stale[task] = None
                if may_start:
                    self._first_task.setdefault(task.step, task)
                    self._head_start.add(task.step)
        return stale

    def _reuse(self, task: Task, *, fetch: bool = False) -> bool:
        """Settles the task if nothing has to run for that."""
        outcome = self.builder.reuse(task.step, fetch=fetch) if self._is_ready(task) else None
        if outcome is None or outcome.record is None:
            return False
        try:
            if fetch and task.layout:
                self.builder.obtain(task.layout.files(outcome.record).values())
            self.folder.show(task, outcome.key, outcome.record)
        except (DamagedBlobError, OSError):  # `_build` repairs the first, and reports the second.
            return False
        self._record(task, outcome)
        return True

    def _fetch(self, stale: dict[Task, None], at_once: int) -> None:
        """Takes what the shared cache has out of `stale`. It goes in waves, since a key needs the outputs before it."""
        from concurrent.futures import ThreadPoolExecutor

        depths: dict[Task, int] = {}
        waves: dict[int, list[Task]] = {}
        for task in stale:
            depths[task] = 1 + max((depths.get(need, 0) for need in task.needs), default=0)
            waves.setdefault(depths[task], []).append(task)
        for wave in waves.values():
            with ThreadPoolExecutor(at_once) as pool:
                fetched = list(pool.map(functools.partial(self._reuse, fetch=True), wave))
            for task in (task for task, is_fetched in zip(wave, fetched, strict=True) if is_fetched):
                del stale[task]

    def _build(self, stop_at: StopsBuild | None, task: Task) -> bool:
        """Whether the tasks that need this one may go on."""
        if not self._is_ready(task):
            return False
        self._first_task.setdefault(task.step, task)
        outcome = self._shown(task, self.builder.build(task.step))
        self._record(task, outcome)
        return outcome.record is not None and not (stop_at and stop_at(task, outcome))

    def _shown(self, task: Task, outcome: Outcome) -> Outcome:
        """Brings the task's folder in line with the outcome. If that cannot be done, the outcome is a failure."""
        try:
            outcome = self._show_outputs(task, outcome)
        except OSError as error:
            outcome = Outcome("failed", error=ActionError(describe_os_error(error)))
        if outcome.error:
            with contextlib.suppress(OSError):  # The disk may be full; the message still reaches the terminal.
                self.folder.show_failure(task, outcome.error.log_or_message)
        return outcome

    def _show_outputs(self, task: Task, outcome: Outcome) -> Outcome:
        for _ in range(REPAIRS):
            if outcome.record is None or (layout := task.layout) is None:
                return outcome
            with contextlib.suppress(DamagedBlobError):
                self.folder.show(task, outcome.key, outcome.record)
                return outcome
            self.builder.restore(task.step, lambda record: layout.files(record).values())
            outcome = self.builder.outcomes[task.step]
        return Outcome("failed", error=vanishing_files(self.builder.store))

    def _record(self, task: Task, outcome: Outcome) -> None:
        # A step's work is counted once, for the first of its tasks.
        if self._first_task.setdefault(task.step, task) != task and outcome.record:
            outcome = Outcome("cached", outcome.key, outcome.record, outcome.report)
        earlier, self.outcomes[task] = self.outcomes.get(task), outcome
        if earlier is None:
            self._tasks_of.setdefault(task.step, []).append(task)
        for listener in self._listeners if outcome != earlier else ():
            listener.settled(task, outcome)

    def _on_start(self, step: Step) -> None:
        for listener in self._listeners:
            listener.started(self._first_task[step])

    def _on_progress(self, step: Step, progress: Progress) -> None:
        for listener in self._listeners:
            listener.progressed(self._first_task[step], progress)

    def _on_rebuilt(self, step: Step) -> None:
        """A step whose outputs were lost has run again, and need not have given what it gave before."""
        outcome = self.builder.outcomes[step]
        for task in list(self._tasks_of.get(step, ())):
            with contextlib.suppress(DamagedBlobError, OSError):  # The next build shows it.
                if outcome.record:
                    self.folder.show(task, outcome.key, outcome.record)
                elif outcome.error:
                    self.folder.show_failure(task, outcome.error.log_or_message)
            self._record(task, outcome)
