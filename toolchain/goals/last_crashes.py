"""A crash is never cached, so the tests that crashed last time run again while the others are still being planned."""

from collections.abc import Sequence

from toolchain.goals.build import Build
from toolchain.goals.context import Context
from toolchain.goals.verbs import VERBS
from toolchain.plan.selection import Selector, select


def start_last_crashes(selector: Selector, context: Context) -> None:
    """Only cases that are selected now are started, as they are now, so the note changes nothing but speed."""
    planner, scheduler, options = context.planner, context.scheduler, context.options
    if selector.verb != "test" or options.shard or not (options.keep_going and scheduler.may_start_early):
        return
    if crashed := set(_noted(context).split()):
        for pick in select(selector, context.workspace, context.listings.of).picks:
            if f"{pick.model}:{pick.case.name}:{pick.target.name}" in crashed:
                scheduler.start_stale(planner.chain(planner.setup(pick), VERBS["test"].last_stage).tasks.values())


def note_crashes(goals: Sequence[Build], context: Context) -> None:
    failed = {task for task, outcome in context.scheduler.outcomes.items() if outcome.error}
    chains = (chain for goal in goals for chain in goal.chains if not failed.isdisjoint(chain.tasks.values()))
    if (names := " ".join(chain.name for chain in chains)) != _noted(context):
        context.scheduler.builder.store.memo.write(_note(context), names.encode())


def _noted(context: Context) -> str:
    return (context.scheduler.builder.store.memo.read(_note(context)) or b"").decode()


def _note(context: Context) -> str:
    return f"crashes {context.scheduler.folder.root}"
