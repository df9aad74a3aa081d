"""`doit diagnose`: test, and measure each layer's error whatever the verdict."""

import math

from toolchain.engine.cache.action import ActionError
from toolchain.engine.graph.goal import Outcomes
from toolchain.goals.bisection import measuring_task
from toolchain.goals.test import Test, has_layers
from toolchain.plan.chain import Chain
from toolchain.spec.result import Result


class Diagnose(Test):
    most_layers_rebuilt = math.inf

    def plan(self) -> list[Chain]:
        chains = super().plan()
        for chain in chains:
            if "check" in chain.tasks and has_layers(chain):
                measuring_task(chain, self.context.planner)
        return chains

    def wants_diagnosis(self, chain: Chain, outcomes: Outcomes) -> bool:
        return chain.tasks.get("diagnose") in outcomes or super().wants_diagnosis(chain, outcomes)

    def completed(self, result: Result, chain: Chain) -> Result:
        """`test` only warns when a diagnosis crashes. Here the diagnosis is what was asked for, so that is an error."""
        if isinstance(error := self.diagnoses.get(chain), ActionError):
            return self.context.results.of_crash(chain, chain.tasks["diagnose"], error)
        return result
