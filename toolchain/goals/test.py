"""`doit test`: build and check each case, and find the first bad layer of those that fail."""

import contextlib

import msgspec

from toolchain.config.workspace import BUILD
from toolchain.engine.cache.action import ActionError
from toolchain.engine.graph.goal import Outcomes, Rounds, together
from toolchain.engine.observe.probes import describe_limitation
from toolchain.goals.build import Build
from toolchain.goals.context import Context
from toolchain.plan.annotations import add_bad_pass, advise_tuning, annotate, outline_of
from toolchain.plan.chain import Chain
from toolchain.plan.layouts import label_of
from toolchain.plan.results import as_file
from toolchain.plan.selection import Selector
from toolchain.spec.arm_test import RunTest
from toolchain.spec.diagnosis import TRACEABLE, Diagnosis
from toolchain.spec.errors import BadPass
from toolchain.spec.result import Ending, Result

_DIAGNOSIS = "diagnosis.json"


class Test(Build):
    advises_tuning = True
    runs_pytest = True
    """A test of ExecuTorch's that our stages cannot express is run by pytest, which leaves no program to go on with."""
    most_layers_rebuilt: float = 60
    """A search that nobody asked for must not keep the verdict waiting."""

    def __init__(self, selector: Selector, context: Context) -> None:
        self.diagnoses: dict[Chain, Diagnosis | ActionError | None] = {}
        self.bad_passes: dict[Chain, BadPass | None] = {}
        super().__init__(selector, context)

    def plan(self) -> list[Chain]:
        chains, planner = super().plan(), self.context.planner
        for chain in chains if self.runs_pytest else ():
            if (test := chain.setup.case.test) and test.unsupported and chain.setup.expect.skip is None:
                file = planner.model_file(chain.setup.model, "file")
                planner.add(chain, "pytest", RunTest(file.path, file.digest, test.id, file.seed))
        return chains

    def build(self) -> Rounds[None]:
        outcomes = yield self.tasks()
        if chains := [chain for chain in self.chains if self.wants_diagnosis(chain, outcomes)]:
            from toolchain.goals.bisection import find_first_bad_layer

            planner, limit = self.context.planner, self.most_layers_rebuilt
            found = yield from together(find_first_bad_layer(chain, planner, limit) for chain in chains)
            self.diagnoses = dict(zip(chains, found, strict=True))
        if chains := [chain for chain in self.chains if self._wants_a_pass_named(chain, outcomes)]:
            from toolchain.goals.bad_pass import find_bad_pass

            passes = yield from together(find_bad_pass(chain, self.context.planner) for chain in chains)
            self.bad_passes = dict(zip(chains, passes, strict=True))

    def _wants_a_pass_named(self, chain: Chain, outcomes: Outcomes) -> bool:
        if _blame_for_failure(chain, outcomes) != "lowering":
            return False
        return len(outline_of(chain, self.context.scheduler)[0]) <= self.most_layers_rebuilt

    def wants_diagnosis(self, chain: Chain, outcomes: Outcomes) -> bool:
        """ExecuTorch's tests have one operator each, so there is no layer to look for."""
        return has_layers(chain) and not chain.setup.case.test and _blame_for_failure(chain, outcomes) in TRACEABLE

    def result_of(self, chain: Chain) -> Result | None:
        if (result := super().result_of(chain)) is None:
            return None
        diagnosis, bad_layer = self.diagnoses.get(chain), None
        if diagnosis:
            self._show(diagnosis, chain)
        if isinstance(diagnosis, ActionError):
            log = f"{BUILD}/{chain.folder}/diagnose.log"
            result.warnings.append(f"the layers could not be traced: {diagnosis.message}; see {log}")
        elif diagnosis and result.verdict == "fail":
            bad_layer = diagnosis.first_bad_layer
            if diagnosis.is_unfinished:
                result.remedies.append(f"`doit diagnose:{chain.name}` goes on to search for the first bad layer")
        exported = self.context.scheduler.outcomes.get(chain.tasks["export"]) if "export" in chain.tasks else None
        if exported and exported.record and exported.record.limitation:
            result.warnings.append(describe_limitation(exported.record.limitation))
        annotate(result, bad_layer, chain, self.context.scheduler)
        if bad_pass := self.context.results.located(self.bad_passes.get(chain)):
            add_bad_pass(result, bad_pass)
        elif result.blame == "lowering" and result.verdict == "fail" and chain not in self.bad_passes:
            result.remedies.append(f"`doit diagnose:{chain.name}` searches for the first bad pass")
        if self.advises_tuning:
            advise_tuning(result, chain)
        return self.context.results.written(self.completed(result, chain), chain)

    def completed(self, result: Result, chain: Chain) -> Result:
        """Lets a goal that builds on this one add to the result, before it is written."""
        return result

    def _show(self, diagnosis: Diagnosis | ActionError, chain: Chain) -> None:
        folder = self.context.scheduler.folder
        with contextlib.suppress(OSError):  # Writing result.json meets the same fault, and reports it.
            if isinstance(diagnosis, ActionError):
                folder.show_failure(chain.tasks["diagnose"], diagnosis.log_or_message)
            else:
                folder.show_text(chain.folder, label_of(_DIAGNOSIS), {_DIAGNOSIS: as_file(diagnosis)})


def has_layers(chain: Chain) -> bool:
    """A program that is compiled already has none left to look at."""
    return chain.setup.case.npu is None


def _blame_for_failure(chain: Chain, outcomes: Outcomes) -> str | None:
    checked = outcomes.get(chain.tasks["check"]) if "check" in chain.tasks else None
    found = msgspec.json.decode(checked.report, type=Ending) if checked and checked.report else None
    return found.blame if found and found.verdict == "fail" else None
