"""Runs a stage again on a built case, with some of its inputs replaced."""

import os
from unittest import mock

import msgspec

from toolchain.config.workspace import Workspace
from toolchain.engine.graph.step import Constant
from toolchain.plan.selector import parse
from toolchain.plan.session import Options, Session


def verdict_after_tampering(space, selector, stage, name, change):
    """Puts `change(bytes)` in the place of one output of `stage`, and builds what follows from there."""
    with mock.patch.dict(os.environ, space.environment):
        session = Session(Workspace(space.root), Options())
        steps = session.plan(parse(selector)).chains[0].steps
        builder = session.builder
        outcome = builder.build(steps[stage])
        changed = Constant(change(builder.read(steps[stage], name)))
        session.store.put(changed.data)
        record = msgspec.structs.replace(outcome.record, outputs=outcome.record.outputs | {name: changed.digest})
        builder.outcomes[steps[stage]] = msgspec.structs.replace(outcome, record=record)
        checked = builder.build(steps["check"])
        assert checked.report, [one.error.message for one in builder.outcomes.values() if one.error]
        return msgspec.json.decode(checked.report)
