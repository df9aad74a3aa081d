"""Tunes one case on one target: searches, compiles the finalists, and confirms the best on the held-out data, once."""

import itertools
import math
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from toolchain.config.setup import Setup
from toolchain.engine.graph.goal import Rounds, together
from toolchain.plan.chain import Chain, trial_name
from toolchain.plan.planner import Planner
from toolchain.search.tuning import Search
from toolchain.spec.expect import Expect
from toolchain.spec.params import Measure
from toolchain.spec.result import Cost, Result
from toolchain.spec.tuning import GivenData, Measured, Tried, Tuning
from toolchain.verdicts import Findings, StageError, decide

Report = TypeVar("Report")
_SEARCH_SAMPLES = 16


class Tuned(Struct):
    before: Result
    """With the table that the file has now."""
    tuning: Tuning | None = None
    """The new settings that pass, if any were needed and found."""
    after: Result | None = None
    obstacle: str = ""
    candidates: int = 0
    ran_out_of_time: bool = False


class _StoppedError(Exception):
    """A step that the search needs has crashed, or was never reached."""


class Tuner:
    def __init__(self, chain: Chain, planner: Planner, deadline: float, *, allow_quantized_io: bool) -> None:
        self._chain, self._planner, self._setup = chain, planner, chain.setup
        self._allow_quantized_io = allow_quantized_io
        self._search = Search(self._measure, deadline, int8_matmul=self._setup.build.lower.dialect.npu == "u55")
        self._compiled: list[tuple[Tuning, Result]] = []
        self._keeps_top1 = False

    def tune(self) -> Rounds[Tuned]:
        tuned = Tuned((yield from self._test(self._setup)))
        if tuned.before.verdict == "pass":
            return tuned
        try:
            yield from self._find(tuned)
        except _StoppedError as error:
            tuned.obstacle = str(error)
        tuned.candidates, tuned.ran_out_of_time = len(self._search), self._search.ran_out_of_time
        return tuned

    def _find(self, tuned: Tuned) -> Rounds[None]:
        data = yield from self._report(self._trial(self._setup, _SEARCH_SAMPLES), GivenData)
        needed_db = self._setup.expect.needed_db
        judges_top1 = bool(tuned.before.top1) or self._setup.expect.min_top1_agreement is not None
        self._keeps_top1 = judges_top1 and needed_db > -math.inf
        variants: list[tuple[Tuning, Result]] = []
        for start in self._starts():
            candidates = yield from self._search.candidates(start, needed_db)
            for batch in (candidates[:1], candidates[1:]) if self._search.was_ranked else (candidates,):
                most_on_cpu = len(tuned.before.fallbacks)
                if batch and not any(
                    result.verdict == "pass" and len(result.fallbacks) <= most_on_cpu for _, result in variants
                ):
                    variants += itertools.chain.from_iterable((yield from together(map(self._fitted, batch))))
            if not candidates or any(result.verdict == "pass" for _, result in variants):
                break
        if not variants:
            tuned.obstacle = self._too_inaccurate(needed_db)
            return
        winner, result = min(variants, key=lambda variant: _rank(variant[1]))
        if result.verdict != "pass":
            tuned.obstacle = self._unfit(winner, result)
            return
        # There is no second try: settings that were chosen by the held-out data could not be confirmed by it.
        tuned.after = yield from self._test(self._setup.tuned(winner))
        if tuned.after.verdict == "pass":
            tuned.tuning = replace(winner, tried=self._tried())
            return
        tuned.obstacle = f"the best ({winner.describe()}) holds on the calibration data, but {tuned.after.message}"
        if tuned.after.blame == "quantization" and data.has_calibration:
            tuned.obstacle += ". A higher min_snr_db, or more varied calibration data, makes the search go further"

    def _starts(self) -> list[Tuning]:
        """The user's table comes first. It gives way to int8 only if nothing that keeps its precision fits."""
        quantize, table = self._setup.build.quantize, self._setup.tuning
        rules = quantize.rules if quantize else ()
        is_int8 = any(rule.scope == "global" and rule.scheme and rule.scheme.precision == "int8" for rule in rules)
        start = replace(table or Tuning(), tried=())
        if is_int8:
            return [start]
        return [*([start] if table else []), replace(start, precision="int8")]

    def _fitted(self, tuning: Tuning) -> Rounds[list[tuple[Tuning, Result]]]:
        """Compiles a finalist, and if it takes too much RAM also its variants that take less."""
        found = [(tuning, result := (yield from self._compile(tuning)))]
        if result.cost is None or "ram" not in (over := result.cost.over(result.budget)):
            return found
        if self._setup.build.lower.dialect.npu:
            needed, limit = over["ram"]
            room = limit - needed + result.cost.ram.get("scratch", 0)
            flags = ["--optimise=Size", *([f"--arena-cache-size={room}"] if room > 0 else [])]
            smaller = [replace(tuning, vela_flags=(*tuning.vela_flags, flag)) for flag in flags]
            found += zip(smaller, (yield from together(map(self._compile, smaller))), strict=True)
        if self._allow_quantized_io and not tuning.quantized_io and all(one.verdict != "pass" for _, one in found):
            found += yield from self._fitted(replace(tuning, quantized_io=True))
        return found

    def _measure(self, tuning: Tuning) -> Rounds[Measured]:
        trial = self._planner.extend(self._trial(self._setup, _SEARCH_SAMPLES), "rewrite", "rewrite")
        trial.trial = ("tune", trial_name(tuning))
        quantize = self._setup.tuned(tuning).build.quantize
        assert quantize is not None
        self._planner.add(trial, "measure", Measure(quantize, self._keeps_top1))
        return (yield from self._report(trial, Measured))

    def _compile(self, tuning: Tuning) -> Rounds[Result]:
        """It is executed on the example inputs alone. Its accuracy has been measured already."""
        setup = self._setup.tuned(tuning)
        expect = setup.expect.updated(Expect(waive={"quantization": "it was measured"}))
        result = yield from self._test(replace(setup, expect=expect, case=replace(setup.case, has_metric=False)), 0)
        self._compiled.append((tuning, result))
        return result

    def _test(self, setup: Setup, samples: int | None = None) -> Rounds[Result]:
        trial = self._trial(setup, samples)
        trial.trial = ("tune", trial_name((setup.tuning, samples)))
        try:
            return (yield from self._report(self._planner.extend(trial, "rewrite", "check"), Result))
        except _StoppedError as error:
            return decide(Findings(error=StageError(None, str(error))))

    def _trial(self, setup: Setup, samples: int | None) -> Chain:
        """With `samples`, that many of the calibration samples take the place of the held-out ones."""
        trial = self._chain.after_export(setup, ("tune", f"{samples}-samples"))
        if samples is not None:
            self._planner.add(trial, "search_data", samples)
        return trial

    def _report(self, trial: Chain, schema: type[Report]) -> Rounds[Report]:
        outcomes = yield list(trial.tasks.values())
        for name, task in trial.tasks.items():
            if (outcome := outcomes.get(task)) is None or outcome.error:
                raise _StoppedError(f"{name}: {outcome.error.message if outcome and outcome.error else 'not reached'}")
        return msgspec.json.decode(outcomes[task].report or b"", type=schema)

    def _snr_db(self, tuning: Tuning) -> float:
        return self._search.of(tuning).snr_db

    def _tried(self) -> tuple[Tried, ...]:
        built = ((tuning, *result.cost.rank) for tuning, result in self._compiled if result.cost)
        tried = {Tried(tuning.describe(), self._snr_db(tuning), ram, cycles) for tuning, cycles, ram in built}
        return tuple(sorted(tried, key=lambda one: (one.cycles, one.ram_bytes, one.settings)))

    def _too_inaccurate(self, needed_db: float) -> str:
        best = self._search.most_accurate()
        if problem := self._search.of(best).problem:
            return f"it cannot be quantized: {problem}"
        classes = ", and it changes the classes" * self._search.of(best).changes_classes
        figures = f"{self._snr_db(best):.1f} dB on the calibration data, where {needed_db:.1f} dB is needed{classes}"
        return f"the most accurate ({best.describe()}) has {figures}"

    def _unfit(self, tuning: Tuning, result: Result) -> str:
        is_over = result.cost and "ram" in result.cost.over(result.budget)
        may_help = is_over and not self._allow_quantized_io and not self._setup.build.lower.quantized_io
        advice = ". --allow-quantized-io lets it take and give integers, which need less RAM" * bool(may_help)
        ending = f"ends in {result.blame or result.verdict}: {result.message}"
        return f"the best that is accurate enough ({tuning.describe()}) {ending}{advice}"


def _rank(result: Result) -> tuple[object, ...]:
    """Of those that fail, the first is the one that comes nearest to its budgets."""
    cost = result.cost or Cost()
    if result.verdict == "pass":
        return 0, len(result.fallbacks), cost.rank
    shares = (total / limit for total, limit in cost.over(result.budget).values() if limit)
    return (1, max(shares, default=0)) if result.blame == "budget" else (2,)
