"""Settles steps: what is cached at once, and the rest as doit tasks on threads."""

import functools
import sys
from typing import Any

import msgspec
from doit.control import TaskControl
from doit.exceptions import BaseFail, TaskError
from doit.reporter import ZeroReporter
from doit.runner import MThreadRunner
from doit.task import Task

from toolchain.cli.tasks import Ledger, step_task
from toolchain.engine.graph.builder import Builder
from toolchain.engine.graph.step import Step
from toolchain.plan.session import Session
from toolchain.spec.result import Result


def settle(steps: list[Step], session: Session, *, keep_going: bool) -> None:
    builder = session.builder
    # Making doit tasks of what is cached would cost more than looking it up.
    stale = [step for step in dict.fromkeys(steps) if not builder.reuse(step) and step not in builder.outcomes]
    if stale:
        _fetch(stale, builder)
    if stale := [step for step in stale if step not in builder.outcomes]:
        with session.on_cluster() as elsewhere:
            _run(stale, session, session.jobs + elsewhere, keep_going)


def _fetch(steps: list[Step], builder: Builder) -> None:
    """In waves, since a step's key is known only when its feeds are settled."""
    if builder.shared is None:
        return
    from concurrent.futures import ThreadPoolExecutor

    depths: dict[Step, int] = {}
    for step in steps:
        depths[step] = 1 + max((depths.get(feed.step, 0) for feed in step.feeds), default=0)
    for depth in sorted(set(depths.values())):
        with ThreadPoolExecutor(builder.shared.at_once) as pool:
            list(pool.map(functools.partial(builder.reuse, fetch=True), (one for one in steps if depths[one] == depth)))


def _run(steps: list[Step], session: Session, at_once: int, keep_going: bool) -> None:
    builder, stale = session.builder, set(steps)

    def work(step: Step) -> bool:
        outcome = builder.build(step)
        return outcome.record is not None and (keep_going or not _is_failed_check(step, outcome.report))

    tasks = [
        step_task(step, functools.partial(work, step), [feed.step for feed in step.feeds if feed.step in stale])
        for step in steps
    ]
    control = TaskControl(tasks)
    # Only the ends of the chains are asked for, so doit finishes one case before it starts many others.
    feeders = {feed.step for step in steps for feed in step.feeds}
    control.process([step.name for step in steps if step not in feeders])
    # More threads than cores: a thread that waits for another's equal action must not leave a core idle.
    threads = 2 * at_once if at_once > 1 else 1
    reporter = _OwnFaults()
    MThreadRunner(Ledger(tasks), reporter, keep_going, num_process=threads).run_all(control.task_dispatcher())
    if reporter.fault:
        raise RuntimeError(reporter.fault)


class _OwnFaults(ZeroReporter):
    """doit swallows an exception in a task. One from our own code must not look like a step that never ran."""

    def __init__(self) -> None:
        super().__init__(sys.stderr, {})
        self.fault: str | None = None

    def add_failure(self, task: Task, fail: BaseFail) -> None:
        if type(fail) is TaskError:
            self.fault = f"{task.name}: {fail.get_msg()}"

    def runtime_error(self, message: Any) -> None:
        self.fault = str(message)


def _is_failed_check(step: Step, report: bytes | None) -> bool:
    return step.stage.name == "check" and msgspec.json.decode(report or b"", type=Result).verdict == "fail"
