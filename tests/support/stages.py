"""Runs a stage again on a built case, with some of its inputs replaced."""

import os
from unittest import mock

import msgspec
from msgspec.structs import replace

from toolchain.config.workspace import Workspace
from toolchain.engine.graph.task import with_needs
from toolchain.goals.context import open_context
from toolchain.goals.main import plan_goal


def verdict_after_tampering(space, selector, stage, name, change):
    """Puts `change(bytes)` in the place of one output of `stage`, and builds what follows from there."""
    with mock.patch.dict(os.environ, space.environment):
        context = open_context(Workspace(space.root))
        tasks, scheduler = plan_goal(selector, context).chains[0].tasks, context.scheduler
        outcome = scheduler.settle(with_needs([tasks[stage]]))[tasks[stage]]
        changed = scheduler.builder.store.put(change(scheduler.read(tasks[stage], name)))
        record = replace(outcome.record, outputs=outcome.record.outputs | {name: changed})
        scheduler.builder.outcomes[tasks[stage].step] = replace(outcome, record=record)
        outcomes = scheduler.settle(with_needs([tasks["check"]]))
        assert tasks["check"] in outcomes, [one.error.message for one in outcomes.values() if one.error]
        return msgspec.json.decode(outcomes[tasks["check"]].report)
