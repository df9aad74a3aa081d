"""`doit explain`."""

import sys

from toolchain.cli.errors import ERROR
from toolchain.config.workspace import Workspace
from toolchain.engine.graph.preview import Foresight
from toolchain.plan.results import model_errors
from toolchain.plan.selector import parse
from toolchain.plan.session import Options, Session
from toolchain.reports.text import Printer, printable

_MOST_STEPS_TOLD_IN_FULL = 40


def explain(selectors: list[str]) -> int:
    session = Session(Workspace("."), Options())
    goals = [session.plan(parse(selector)) for selector in selectors]
    foresight, printer = Foresight(session.builder), Printer(sys.stdout)
    steps = list(dict.fromkeys(step for goal in goals for step in goal.steps))
    rows = [(step.name[1:], foresight.explain(step)) for step in steps]
    if len(rows) > _MOST_STEPS_TOLD_IN_FULL:
        rows = [
            row
            for row in rows
            if row[1] not in ("up to date", "cached", "in the shared cache") and not row[1].startswith("waits")
        ]
    if rows:
        printer.table(("step", "state"), rows)
    stale = sum(foresight.record(step) is None for step in steps)
    printer.line(f"\n{len(steps) - stale} of {len(steps)} steps are cached.")
    errors = [result for goal in goals for result in model_errors(goal, session)]
    for result in errors:
        printer.line(f"ERROR: {printable(result.message)}")
    return ERROR if errors else 0
