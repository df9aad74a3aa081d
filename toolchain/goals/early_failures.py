"""Says that a case is going to fail as soon as that is known, while its slow stages are still running."""

import contextlib
import threading
from collections.abc import Callable, Iterable

from toolchain.engine.graph.scheduler import Listener, Scheduler
from toolchain.engine.graph.step import Outcome, Step
from toolchain.engine.graph.task import Task
from toolchain.plan.chain import Chain
from toolchain.spec.expect import Blame

_SECONDS_BEFORE_LOOKING = 0.5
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

    def started(self, task: Task) -> None:
        if blames := _KNOWN_BEFORE.get(task.step.rule.name):
            timer = self._timers[task.step] = threading.Timer(_SECONDS_BEFORE_LOOKING, self._look, (task.step, blames))
            timer.daemon = True
            timer.start()

    def settled(self, task: Task, outcome: Outcome) -> None:
        if self._timers and (timer := self._timers.pop(task.step, None)):
            timer.cancel()
            timer.join()  # Nothing may be said after the summary.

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
                    for name in _KNOWN_BEFORE:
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
