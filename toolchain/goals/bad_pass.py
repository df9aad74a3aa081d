"""Asks for the pass to blame, for a chain whose lowering gives wrong values."""

import msgspec

from toolchain.engine.graph.goal import Rounds
from toolchain.plan.chain import Chain
from toolchain.plan.planner import Planner
from toolchain.spec.errors import BadPass


def find_bad_pass(chain: Chain, planner: Planner) -> Rounds[BadPass | None]:
    task = chain.tasks.get("blame") or planner.add(chain, "blame", chain.setup.lower_params())
    outcome = (yield [task]).get(task)
    return msgspec.json.decode(outcome.report, type=BadPass | None) if outcome and outcome.report else None
