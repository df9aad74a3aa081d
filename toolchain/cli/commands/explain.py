"""`doit explain`."""

import sys
from typing import Any

from toolchain.config.workspace import Workspace
from toolchain.engine.graph.goal import together
from toolchain.engine.graph.preview import Preview
from toolchain.goals.context import open_context
from toolchain.goals.main import plan_goal
from toolchain.reports.text import Printer, printable
from toolchain.spec.errors import ERROR

_MOST_STEPS_SHOWN_IN_FULL = 40


def run(params: dict[str, Any], words: list[str]) -> int:
    context = open_context(Workspace("."))
    goals = [plan_goal(selector, context) for selector in words or ["test"]]
    preview, printer = Preview(context.scheduler), Printer(sys.stdout)
    tasks = preview.tasks_of(together(goal.build() for goal in goals))
    states, shows_all = [(task.name, preview.explain(task)) for task in tasks], len(tasks) <= _MOST_STEPS_SHOWN_IN_FULL
    if rows := [(name, state.text) for name, state in states if state.has_news or shows_all]:
        printer.table(("step", "state"), rows)
    cached = sum(preview.record(task.step) is not None for task in tasks)
    printer.line(f"\n{cached} of {len(tasks)} steps are cached.")
    errors = [result for goal in goals for result in goal.model_errors()]
    for result in errors:
        printer.line(f"ERROR: {printable(result.message)}")
    return ERROR if errors else 0
