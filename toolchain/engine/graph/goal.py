"""A goal is a generator. It yields the tasks that it wants, is sent their outcomes, and may then ask for more."""

from collections.abc import Generator, Iterable, Mapping
from typing import Any, TypeVar

from toolchain.engine.graph.step import Outcome
from toolchain.engine.graph.task import Task

Value = TypeVar("Value")
Outcomes = Mapping[Task, Outcome]
"""The outcome of each settled task. One is missing if a task that it needs failed, or the build was stopped."""
Rounds = Generator[list[Task], Outcomes, Value]


def together(goals: Iterable[Rounds[Value]]) -> Rounds[list[Value]]:
    """Makes one goal of many, so that their tasks run side by side. It returns what each of them returned."""
    waiting = dict(enumerate(goals))
    values: list[Any] = [None] * len(waiting)
    outcomes: Any = None
    while True:
        tasks: list[Task] = []
        for position, goal in list(waiting.items()):
            try:
                tasks += goal.send(outcomes)
            except StopIteration as end:
                values[position] = end.value
                del waiting[position]
        if not waiting:
            return values
        outcomes = yield tasks
