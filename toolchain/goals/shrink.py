"""`doit shrink`: test, and turn a failure into the smallest model that fails in the same way."""

import re

import msgspec
from msgspec.structs import replace

from toolchain.config.setup import Setup
from toolchain.config.workspace import BUILD
from toolchain.engine.graph.goal import Outcomes, Rounds, together
from toolchain.engine.graph.step import Constant
from toolchain.engine.graph.task import Task
from toolchain.goals.bad_pass import find_bad_pass
from toolchain.goals.test import Test
from toolchain.plan.chain import Chain, trial_name
from toolchain.plan.rules import tool_versions
from toolchain.reports.run_record import RunRecord
from toolchain.search.reduction import smallest
from toolchain.spec.expect import Blame, Expect
from toolchain.spec.params import RuleChoice
from toolchain.spec.result import Result
from toolchain.spec.shrinking import Failure, Reduced, Reduction, Shrunk

_BLAMES = ("lowering", "compiler")
_WAIVED: dict[Blame, str] = dict.fromkeys(
    ("non-finite", "quantization", "state", "placement", "budget"), "not the fault"
)
_LETTERS_OF_A_CRASH = 30


class Shrink(Test):
    runs_pytest = False

    def plan(self) -> list[Chain]:
        self._found: dict[str, Task | str] = {}
        """For each chain, the task that writes its files, or why there is none."""
        return super().plan()

    def build(self) -> Rounds[None]:
        yield from super().build()
        outcomes = yield []
        found = yield from together(self._shrink(chain, outcomes) for chain in self.chains)
        self._found = {chain.name: ending for chain, ending in zip(self.chains, found, strict=True)}

    def fails_the_run(self, result: Result) -> bool:
        return self._layers(result) is None

    def note(self, result: Result, record: RunRecord) -> None:
        super().note(result, record)
        found = self._found.get(result.name, "it could not be listed")
        if (layers := self._layers(result)) is not None:
            record.closing_lines.append(f"Wrote {result.dir}/shrunk/, with the operators {', '.join(layers)}")
        else:
            cause = found if isinstance(found, str) else f"see {BUILD}/{found.folder}/shrink.log"
            record.closing_lines.append(f"Did not shrink {result.name}: {cause}")

    def _layers(self, result: Result) -> list[str] | None:
        task = self._found.get(result.name)
        outcome = self.context.scheduler.outcomes.get(task) if isinstance(task, Task) else None
        return msgspec.json.decode(outcome.report, type=list[str]) if outcome and outcome.report else None

    def _shrink(self, chain: Chain, outcomes: Outcomes) -> Rounds[Task | str]:
        if chain.setup.case.kind != "graph":
            return "that takes a PyTorch model"
        failure = _failure(chain, outcomes)
        if failure and failure.blame == "lowering":
            failure = yield from self._with_bad_pass(failure, chain)
        if failure is None or failure.stage == "export":
            return "that takes a failure of `lowering` or `compiler`, or a crash after `export`"
        setup, failures = _for_trials(chain.setup), {}

        def attempt(reduction: Reduction) -> Rounds[Reduced]:
            reduced, found = yield from self._trial(chain, setup, reduction, failure)
            if found and _essence(found) == _essence(failure):
                failures[reduction] = found
                return reduced
            return replace(reduced, layers=())

        whole = Reduction(own_weights="weights" in self.context.options.of_verbs)
        if not (reduced := (yield from attempt(whole))).layers:
            return _why_not(reduced, whole)
        reduction = yield from smallest(whole, reduced, attempt)
        plain = replace(setup, build=setup.build.with_rules(RuleChoice()))
        _, unrepaired = yield from self._trial(chain, plain, reduction, failure, "plain")
        needs_rewrites = unrepaired is None or _essence(unrepaired) != _essence(failure)
        tools = tool_versions(task.step.rule for task in chain.tasks.values())
        params = Shrunk(
            reduction, failures[reduction], needs_rewrites, setup.target.name, setup.expect, setup.build, tools
        )
        templates = [Constant.of(*template) for template in self.context.workspace.templates("shrink").items()]
        task = self.context.planner.add(chain.after_export(setup, None), "shrink", params, templates)
        yield [task]
        return task

    def _trial(
        self, chain: Chain, setup: Setup, reduction: Reduction, wanted: Failure, suffix: str = ""
    ) -> Rounds[tuple[Reduced, Failure | None]]:
        trial = chain.after_export(setup, ("shrink", trial_name(reduction) + suffix))
        task = self.context.planner.add(trial, "reduce", reduction)
        outcome = (yield [task]).get(task)
        if outcome is None or outcome.report is None:
            return Reduced(problem=outcome.error.message if outcome and outcome.error else "it was stopped"), None
        if (reduced := msgspec.json.decode(outcome.report, type=Reduced)).problem is not None:
            return reduced, None
        self.context.planner.extend(trial, "rewrite", "check")
        found = _failure(trial, (yield list(trial.tasks.values())[2:]))
        if found and found.blame == "lowering" and wanted.bad_pass:
            found = yield from self._with_bad_pass(found, trial)
        return reduced, found

    def _with_bad_pass(self, failure: Failure, chain: Chain) -> Rounds[Failure]:
        bad_pass = yield from find_bad_pass(chain, self.context.planner)
        return replace(failure, bad_pass=bad_pass.name if bad_pass else None)


def _failure(chain: Chain, outcomes: Outcomes) -> Failure | None:
    """A time-out is none, since a smaller model would only be quicker."""
    for stage in chain.stages:
        if (outcome := outcomes.get(chain.tasks[stage.name])) is None:
            return None
        if error := outcome.error:
            if (crash := error.crash) is None or crash.timed_out:
                return None
            bad_pass = crash.bad_pass.name if crash.bad_pass else None
            return Failure(None, stage.name, next(iter(crash.raised), None), error.message, bad_pass)
        if stage.name == "check" and outcome.report:
            result = msgspec.json.decode(outcome.report, type=Result)
            return Failure(result.blame, message=result.message) if result.blame in _BLAMES else None
    return None


def _essence(failure: Failure) -> tuple[str | None, ...]:
    """Sizes and the names of nodes change as a model shrinks, so only the first words of a crash must stay."""
    words = re.sub(r"\S*[\d_]\S*|\W", "", failure.message)[:_LETTERS_OF_A_CRASH] if failure.stage else ""
    return failure.blame, failure.stage, failure.raised, failure.bad_pass, words


def _for_trials(setup: Setup) -> Setup:
    """A shrunk model has no modules for rules to name, and only the tolerances of the case still apply to it."""
    given, build = setup.expect, setup.build
    expect = Expect(atol=given.atol, rtol=given.rtol, steps=given.steps, against=given.against, waive=_WAIVED)
    if build.quantize:
        rules = tuple(rule for rule in build.quantize.rules if rule.scope in ("global", "io"))
        build = replace(build, quantize=replace(build.quantize, rules=rules, mask=None))
    return replace(setup, case=replace(setup.case, test=None, has_metric=False), expect=expect, build=build)


def _why_not(reduced: Reduced, whole: Reduction) -> str:
    if reduced.problem is not None:
        return f"it cannot be written as a plain model, since {reduced.problem}"
    if whole.own_weights:
        return "it does not fail so on its example inputs alone, with one precision throughout"
    return "it does not fail so with random weights and inputs; --weights uses its own, and writes them too"
