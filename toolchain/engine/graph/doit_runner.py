"""Runs stale tasks as doit tasks, on threads. doit orders them; it has no say in what is stale."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from doit.control import TaskControl
from doit.dependency import DependencyStatus
from doit.exceptions import BaseFail, TaskError
from doit.reporter import ZeroReporter
from doit.runner import MThreadRunner
from doit.task import Task as DoitTask

from toolchain.engine.graph.task import Task


def run_in_order(tasks: list[Task], work: Callable[[Task], bool], threads: int, *, keep_going: bool) -> None:
    """A task runs after those of its needs that are among `tasks`, and only if `work` was true for them."""
    # Two tasks may have one name, as when a goal builds a case with two settings.
    names = {task: str(number) for number, task in enumerate(tasks)}
    control = TaskControl(
        [
            DoitTask(
                name,
                [functools.partial(work, task)],
                task_dep=[names[need] for need in task.needs if need in names],
                io={"capture": False},  # doit captures output by swapping sys.stdout, which threads would race on.
            )
            for task, name in names.items()
        ]
    )
    # Only the ends of the chains are asked for, so doit finishes one case before it starts many others.
    needed = {need for task in tasks for need in task.needs}
    control.process([name for task, name in names.items() if task not in needed])
    reporter = _OwnFaults()
    runner = MThreadRunner(_AlwaysStale(), reporter, keep_going, num_process=min(threads, len(tasks)))
    runner.run_all(control.task_dispatcher())
    if reporter.fault:
        raise RuntimeError(reporter.fault)


class _AlwaysStale:
    """Takes the place of doit's database, and stores nothing."""

    def get_status(self, task: DoitTask, tasks: dict[str, DoitTask]) -> DependencyStatus:
        task.dep_changed = []
        status = DependencyStatus(get_log=False)
        status.status = "run"
        return status

    def status_is_ignore(self, task: DoitTask) -> bool:
        return False

    def _nothing(self, *_: DoitTask) -> None:
        pass

    save_success = remove_success = close = _nothing


class _OwnFaults(ZeroReporter):
    """doit swallows an exception in a task. One from our own code must not look like a step that never ran."""

    def __init__(self) -> None:
        super().__init__(sys.stderr, {})
        self.fault: str | None = None

    def add_failure(self, task: DoitTask, fail: BaseFail) -> None:
        if type(fail) is TaskError:
            self.fault = fail.get_msg()

    def runtime_error(self, message: Any) -> None:
        self.fault = str(message)
