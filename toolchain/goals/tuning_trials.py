"""Tunes one case on one target: searches, compiles the finalists, and confirms the best on the held-out data, once."""

import functools
import itertools
import math
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from toolchain.config.setup import Setup
from toolchain.engine.graph.goal import Rounds, together
from toolchain.plan.chain import Chain, trial_name
from toolchain.plan.planner import Planner
from toolchain.search.tuning import Search
from toolchain.spec.expect import Expect
from toolchain.spec.params import Limits, Measure
from toolchain.spec.result import TOTALS, Cost, Result
from toolchain.spec.tuning import GivenData, Measured, Tried, Tuning, WantedData
from toolchain.verdicts import Findings, StageError, decide

Report = TypeVar("Report")
Variant = tuple[Tuning, Result]
_SEARCH_SAMPLES, _SAMPLES_FOR_COARSE_WEIGHTS = 16, 64
# No accuracy is given up for a gain this small.
_AS_GOOD_AS = 1.01


class Tuned(Struct):
    before: Result
    """With the table that the file has now."""
    tuning: Tuning | None = None
    """The new settings that pass, if any were needed and found."""
    after: Result | None = None
    obstacle: str = ""
    candidates: int = 0
    ran_out_of_time: bool = False
    tried: tuple[Tried, ...] = ()


class Wishes(Struct, frozen=True):
    minimize: str | None = None
    """The name of a limit."""
    interfaces: tuple[str, ...] = ()
    """The settings that change what firmware gives and gets, and that the user has allowed."""


class _StoppedError(Exception):
    """A step that the search needs has crashed, or was never reached."""


class Tuner:
    def __init__(self, chain: Chain, planner: Planner, deadline: float, wishes: Wishes) -> None:
        self._chain, self._planner, self._setup = chain, planner, chain.setup
        self._wishes, self._needed_db = wishes, self._setup.expect.needed_db
        int8_matmul = self._setup.build.lower.dialect.npu == "u55"
        self._new_search = functools.partial(Search, self._measure, deadline, int8_matmul=int8_matmul)
        self._search = self._new_search()
        self._compiled: list[Variant] = []
        self._keeps_top1 = self._may_coarsen = False
        self._data = WantedData(_SEARCH_SAMPLES)

    def tune(self) -> Rounds[Tuned]:
        tuned = Tuned((yield from self._test(self._setup)))
        if tuned.before.verdict == "pass" and not self._wishes.minimize:
            return tuned
        try:
            yield from self._find(tuned)
        except _StoppedError as error:
            tuned.obstacle = str(error)
        tuned.candidates, tuned.ran_out_of_time = len(self._search), self._search.ran_out_of_time
        tuned.tried = self._tried()
        return tuned

    def _find(self, tuned: Tuned) -> Rounds[None]:
        before, needed_db = tuned.before, self._needed_db
        # Nothing would tell what coarser weights do to a model whose accuracy is not measured.
        has_a_use = self._wishes.minimize or before.budget != Limits()
        self._may_coarsen = bool(has_a_use and before.unseen_samples and needed_db > -math.inf)
        self._data = WantedData(_SAMPLES_FOR_COARSE_WEIGHTS if self._may_coarsen else _SEARCH_SAMPLES)
        data = yield from self._report(self._trial(self._setup, self._data), GivenData)
        self._may_coarsen &= data.has_calibration
        judges_top1 = bool(tuned.before.top1) or self._setup.expect.min_top1_agreement is not None
        self._keeps_top1 = judges_top1 and needed_db > -math.inf
        variants = yield from self._finalists(before)
        if not variants and data.is_split and not self._search.ran_out_of_time:
            # A sample that was set aside may exceed the others' ranges, which only calibrating on it cures.
            self._data, self._search = replace(self._data, may_split=False), self._new_search()
            variants = yield from self._finalists(before)
        if not variants:
            tuned.obstacle = self._too_inaccurate(needed_db)
            return
        winner, result = min(variants, key=self._rank)
        if result.verdict != "pass":
            tuned.obstacle = self._unfit(winner, result)
            return
        if self._wishes.minimize:
            least, passing = self._rank((winner, result)), (one for one in variants if one[1].verdict == "pass")
            near = (one for one in passing if self._rank(one)[:3] <= (*least[:2], least[2] * _AS_GOOD_AS))
            winner, result = min(near, key=lambda one: (-self._snr_db(one[0]), self._rank(one)))
        if before.verdict == "pass" and self._rank((winner, result))[:3] >= self._rank((winner, before))[:3]:
            tuned.obstacle = "no candidate that is accurate enough costs less"
            return
        # There is no second try: settings that were chosen by the held-out data could not be confirmed by it.
        tuned.after = yield from self._test(self._setup.tuned(winner))
        if tuned.after.verdict == "pass":
            tuned.tuning = replace(winner, tried=self._tried())
            return
        tuned.obstacle = f"the best ({winner.describe()}) holds on the calibration data, but {tuned.after.message}"
        if tuned.after.blame == "quantization" and data.has_calibration:
            tuned.obstacle += ". A higher min_snr_db, or more varied calibration data, makes the search go further"

    def _finalists(self, before: Result) -> Rounds[list[Variant]]:
        variants: list[Variant] = []
        for start in self._starts():
            is_good_already = before.verdict == "pass" and start == replace(self._setup.tuning or Tuning(), tried=())
            candidates = yield from self._search.candidates(start, -math.inf if is_good_already else self._needed_db)
            for batch in (candidates[:1], candidates[1:]) if self._search.was_ranked else (candidates,):
                found = itertools.chain.from_iterable((yield from together(map(self._fitted, batch))))
                variants += (new := list(found))
                if any(
                    result.verdict == "pass" and len(result.fallbacks) <= len(before.fallbacks) for _, result in new
                ):
                    break
            if not candidates or (not self._wishes.minimize and any(one.verdict == "pass" for _, one in variants)):
                break
        return variants

    def _starts(self) -> list[Tuning]:
        """The user's table comes first. It gives way to int8 only if nothing that keeps its precision fits."""
        quantize, table = self._setup.build.quantize, self._setup.tuning
        rules = quantize.rules if quantize else ()
        is_int8 = any(rule.scope == "global" and rule.scheme and rule.scheme.precision == "int8" for rule in rules)
        start = replace(table or Tuning(), tried=())
        if is_int8:
            return [start]
        return [*([start] if table or self._wishes.minimize else []), replace(start, precision="int8")]

    def _fitted(self, tuning: Tuning) -> Rounds[list[Variant]]:
        """Compiles a finalist, and its variants that take less of what is over its budget or is to be minimized."""
        found, minimize = [(tuning, (yield from self._compile(tuning)))], self._wishes.minimize
        for means in ("options", "interface", "weights", "options"):
            best, result = min(found, key=self._rank)
            if result.cost is None or not (short_of := {*result.cost.over(result.budget), *filter(None, [minimize])}):
                break
            variants: list[Tuning] = []
            if means == "options" and self._setup.build.lower.dialect.npu:
                variants = [replace(best, vela_flags=(*tuning.vela_flags, flag)) for flag in _flags(result, short_of)]
            elif means == "interface":
                variants = _with_each_of(best, self._wishes.interfaces)
            elif means == "weights" and self._may_coarsen and (short_of - {"ram"} or "NPU weights" in result.cost.ram):
                variants = yield from self._search.coarser(best, self._needed_db, for_cycles=short_of == {"cycles"})
            variants = [variant for variant in variants if variant not in (known for known, _ in found)]
            found += zip(variants, (yield from together(map(self._compile, variants))), strict=True)
        return found

    def _rank(self, variant: Variant) -> tuple[Any, ...]:
        """Of those that fail, the first is the one that comes nearest to its budgets."""
        (tuning, result), minimize = variant, self._wishes.minimize
        cost = result.cost or Cost()
        if result.verdict == "pass":
            # Weights are no coarser than a budget demands.
            first = getattr(cost, TOTALS[minimize]) or 0 if minimize else sum(tuning.weight_steps.values())
            return 0, len(result.fallbacks), first, cost.rank
        shares = (total / limit for total, limit in cost.over(result.budget).values() if limit)
        return (1, max(shares, default=0)) if result.blame == "budget" else (2,)

    def _measure(self, tuning: Tuning) -> Rounds[Measured]:
        trial = self._planner.extend(self._trial(self._setup, self._data), "rewrite", "rewrite")
        trial.trial = ("tune", trial_name(tuning))
        quantize = self._setup.tuned(tuning).build.quantize
        assert quantize is not None
        ranks_weights = self._may_coarsen and not tuning.weight_steps
        self._planner.add(trial, "measure", Measure(quantize, self._keeps_top1, not tuning.weight_steps, ranks_weights))
        return (yield from self._report(trial, Measured))

    def _compile(self, tuning: Tuning) -> Rounds[Result]:
        """It is executed on the example inputs alone. Its accuracy has been measured already."""
        setup = self._setup.tuned(tuning)
        expect = setup.expect.updated(Expect(waive={"quantization": "it was measured"}))
        result = yield from self._test(
            replace(setup, expect=expect, case=replace(setup.case, has_metric=False)), WantedData(0)
        )
        self._compiled.append((tuning, result))
        return result

    def _test(self, setup: Setup, data: WantedData | None = None) -> Rounds[Result]:
        trial = self._trial(setup, data)
        trial.trial = ("tune", trial_name((setup.tuning, data)))
        try:
            return (yield from self._report(self._planner.extend(trial, "rewrite", "check"), Result))
        except _StoppedError as error:
            return decide(Findings(error=StageError(None, str(error))))

    def _trial(self, setup: Setup, data: WantedData | None) -> Chain:
        """With `data`, some of the calibration samples take the place of the held-out ones."""
        trial = self._chain.after_export(setup, ("tune", f"data-{trial_name(data)}"))
        if data:
            self._planner.add(trial, "search_data", data)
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
        built = ((tuning, result.cost) for tuning, result in self._compiled if result.cost)
        tried = {
            Tried(tuning.describe(), self._snr_db(tuning), cost.ram_bytes or 0, cost.cycles or 0, cost.flash_bytes or 0)
            for tuning, cost in built
        }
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
        may_help = (
            is_over and "quantized_io" not in self._wishes.interfaces and not self._setup.build.lower.quantized_io
        )
        advice = ". --allow-quantized-io lets it take and give integers, which need less RAM" * bool(may_help)
        ending = f"ends in {result.blame or result.verdict}: {result.message}"
        return f"the best that is accurate enough ({tuning.describe()}) {ending}{advice}"


def _flags(result: Result, short_of: set[str]) -> list[str]:
    """Vela's options that trade RAM against cycles."""
    assert result.cost
    if "ram" not in short_of:
        return ["--optimise=Performance"] if "cycles" in short_of and result.optimizations else []
    needed, limit = result.cost.over(result.budget).get("ram", (0, 0))
    room = limit - needed + result.cost.ram.get("scratch", 0)
    return ["--optimise=Size", *([f"--arena-cache-size={room}"] if limit and room > 0 else [])]


def _with_each_of(tuning: Tuning, settings: tuple[str, ...]) -> list[Tuning]:
    chosen = (some for count in range(len(settings)) for some in itertools.combinations(settings, count + 1))
    return [replace(tuning, **dict.fromkeys(some, True)) for some in chosen]
