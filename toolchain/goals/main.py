"""One build from start to finish: plan the goals, run them over the scheduler, and note what they found."""

import importlib
from collections.abc import Sequence

from toolchain.engine.graph.goal import together
from toolchain.goals.build import Build
from toolchain.goals.context import Context
from toolchain.goals.early_export import export_while_listing
from toolchain.goals.early_failures import EarlyFailures
from toolchain.goals.last_crashes import note_crashes, start_last_crashes
from toolchain.goals.verbs import EVERY_VERB, VERBS, parse
from toolchain.plan.results import is_failed_check
from toolchain.reports.progress import Progress
from toolchain.reports.run_record import RunRecord
from toolchain.spec.errors import UsageError


def goal_class(verb: str) -> type[Build]:
    module, _, name = EVERY_VERB[verb].goal.partition(":")
    return getattr(importlib.import_module(f"toolchain.goals.{module}"), name)  # type: ignore[no-any-return]


def plan_goal(text: str, context: Context) -> Build:
    selector = parse(text)
    return goal_class(selector.verb)(selector, context)


def build(selectors: Sequence[str], context: Context, record: RunRecord) -> tuple[list[Build], int]:
    """Returns the goals and the exit status."""
    with (
        Progress(record.stream, with_bar=not context.options.debugging) as progress,
        context.scheduler.telling(progress),
    ):
        if len(selectors) == 1 and EVERY_VERB[(selector := parse(selectors[0])).verb].last_stage != "list":
            export_while_listing(selector, context)
            start_last_crashes(selector, context)
        goals = [plan_goal(text, context) for text in selectors]
        _refuse_stray_options(goals, context)
        chains = (chain for goal in goals if goal.announces_failures for chain in goal.chains)
        with context.scheduler.telling(EarlyFailures(chains, context.scheduler, progress.say)):
            run_goals(goals, context)
    note_crashes(goals, context)
    status = max((goal.conclude(record) for goal in goals), default=0)
    for kind in dict.fromkeys(type(goal) for goal in goals):
        kind.after_all(goals, record)
    record.add_build(context.scheduler, status)
    return goals, status


def run_goals(goals: Sequence[Build], context: Context) -> None:
    stop_at = None if context.options.keep_going else is_failed_check
    context.scheduler.run(together(goal.build() for goal in goals), stop_at)


def _refuse_stray_options(goals: Sequence[Build], context: Context) -> None:
    used = {goal.selector.verb for goal in goals}
    for name, verb in VERBS.items():
        for option in verb.options if name not in used else ():
            if option.name in context.options.of_verbs:
                raise UsageError(
                    f"--{option.name} goes with the verb {name}, as in `doit {name}:MODEL --{option.name}`"
                )
