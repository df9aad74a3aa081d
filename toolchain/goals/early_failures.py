"""Says a case's verdict, or that it is going to fail, as soon as that is known, while the build goes on."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable

import msgspec

from toolchain.engine.graph.scheduler import Listener, Scheduler
from toolchain.engine.graph.step import Outcome, Step
from toolchain.engine.graph.task import Task
from toolchain.plan.chain import Chain
from toolchain.spec.expect import Blame
from toolchain.spec.result import Result

_SECONDS_BEFORE_LOOKING = 0.5
# In a shorter run, the table of verdicts comes soon enough.
_SECONDS_OF_A_LONG_RUN = 20
_KNOWN_BEFORE: dict[str, tuple[Blame, ...]] = {"lower": ("quantization",), "execute": ("quantization", "budget")}


class EarlyFailures(Listener):
    def __init__(self, chains: Iterable[Chain], scheduler: Scheduler, say: Callable[[str], None]) -> None:
        self._scheduler = scheduler
        self._say = say
        self._chains = chains
        self._waiting: dict[Step, list[Chain]] | None = None
        self._timers: dict[Step, threading.Timer] = {}
        self._checked: set[tuple[str, Blame]] = set()
        self._lock = threading.Lock()
        self._long_from = time.monotonic() + _SECONDS_OF_A_LONG_RUN

    def started(self, task: Task) -> None:
        if blames := _KNOWN_BEFORE.get(task.step.rule.name):
            timer = self._timers[task.step] = threading.Timer(_SECONDS_BEFORE_LOOKING, self._look, (task.step, blames))
            timer.daemon = True
            timer.start()

    def settled(self, task: Task, outcome: Outcome) -> None:
        is_verdict = task.step.report_type is Result and outcome.report and outcome.status != "cached"
        if is_verdict and time.monotonic() > self._long_from:
            self._tell_verdict(task.step, msgspec.json.decode(outcome.report or b"", type=Result))
        if self._timers and (timer := self._timers.pop(task.step, None)):
            timer.cancel()
            timer.join()  # Nothing may be said after the summary.

    def _tell_verdict(self, step: Step, result: Result) -> None:
        with self._lock:
            for chain in self._chains_with(step):
                self._say(f"{chain.name}: {result.ending}" + f": {result.message}" * (result.verdict == "fail"))

    def _look(self, step: Step, blames: tuple[Blame, ...]) -> None:
        with self._lock, contextlib.suppress(Exception):  # `check` meets the same fault, and reports it.
            for chain in self._chains_with(step):
                self._report(chain, blames)

    def _chains_with(self, step: Step) -> list[Chain]:
        if self._waiting is None:
            self._waiting = {}
            for chain in self._chains:
                # ExecuTorch's tests have rules of their own, and a case that is expected to fail is no news.
                if "check" in chain.tasks and not chain.setup.case.test and not chain.setup.expect.fails:
                    for name in chain.tasks.keys() & {*_KNOWN_BEFORE, "check"}:
                        self._waiting.setdefault(chain.tasks[name].step, []).append(chain)
        return self._waiting.get(step, [])

    def _report(self, chain: Chain, blames: tuple[Blame, ...]) -> None:
        from toolchain.checks import accuracy, budget
        from toolchain.plan.early_evidence import evidence_so_far

        evidence = evidence_so_far(chain, self._scheduler)
        for blame in blames:
            if (chain.name, blame) not in self._checked and blame not in (chain.setup.expect.waive or {}):
                problems = list((budget.budget if blame == "budget" else accuracy.quantization)(evidence))
                self._checked.add((chain.name, blame))
                if problems:
                    self._say(f"{chain.name} will fail its {blame} check: {'; '.join(problems)}. The build goes on.")
