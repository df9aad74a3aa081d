"""`doit crosscheck`: one runner against another, on the same bytes."""

import io
import sys
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from toolchain.config.workspace import Workspace
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.goals.build import Build
from toolchain.goals.context import Context, open_context
from toolchain.goals.main import run_goals
from toolchain.goals.verbs import parse
from toolchain.plan.chain import Chain
from toolchain.plan.selection import Selector
from toolchain.reports.last_run import remove_last_run
from toolchain.reports.progress import Progress
from toolchain.reports.text import Printer
from toolchain.runners import Runner
from toolchain.runners.table import runners_of
from toolchain.spec.errors import ERROR, FAILURE, UsageError
from toolchain.spec.stage_reports import Executed

_STATUS = {"pass": 0, "fail": FAILURE, "not-run": FAILURE, "error": ERROR}


class _OnBothRunners(Build):
    def __init__(self, selector: Selector, context: Context, runners: list[Runner]) -> None:
        self._runners = runners
        super().__init__(selector, context)

    def plan(self) -> list[Chain]:
        planner = self.context.planner
        chains = (
            planner.chain(replace(setup, forced_runner=runner), "execute")
            for setup in map(planner.setup, self.selection.picks)
            for runner in self._runners
            if setup.build.lower.dialect.backend == runner.backend
        )
        return [chain for chain in chains if "execute" in chain.tasks]


def run(params: dict[str, Any], words: list[str]) -> int:
    selectors, pair_of_runners = words or ["execute"], params["runners"]
    known = {name: runner for name, runner in runners_of("ethos-u").items() if name != "board"}
    names = pair_of_runners.lower().replace(",", " ").split()
    if len(names) != 2 or len(known.keys() & names) != 2:
        raise UsageError(f"--runners {pair_of_runners}: name two of {', '.join(known)}, as in simulator,qemu")
    context = open_context(Workspace("."))
    remove_last_run(context.workspace.root)
    with Progress(sys.stdout) as progress, context.scheduler.telling(progress):
        goals = [_OnBothRunners(parse(selector), context, [known[name] for name in names]) for selector in selectors]
        run_goals(goals, context)
    rows = [(result.model, "error", result.message) for goal in goals for result in goal.model_errors()]
    chains = [chain for goal in goals for chain in goal.chains]
    for pair in zip(chains[::2], chains[1::2], strict=True):
        rows.append((pair[0].name, *_compare(pair, context.scheduler)))
    if not rows:
        raise UsageError(f"{' '.join(selectors)}: no selected case has an Ethos-U target")
    Printer(sys.stdout).table(("case", "verdict", " against ".join(names)), rows)
    return max(_STATUS[verdict] for _, verdict, _ in rows)


def _compare(chains: tuple[Chain, Chain], scheduler: Scheduler) -> tuple[str, str]:
    outputs = []
    for chain in chains:
        for stage, task in chain.tasks.items():
            if error := scheduler.outcomes[task].error:
                return "error", f"{stage}: {error.message}"
        execute = chain.tasks["execute"]
        executed = msgspec.json.decode(scheduler.read(execute, "execute.json") or b"{}", type=Executed)
        if executed.not_run:
            return "not-run", executed.not_run.message
        if executed.ran_on is None:
            return "fail", f"on the {chain.setup.runner.name}: {executed.compiled_fault}"
        outputs.append(np.load(io.BytesIO(scheduler.read(execute, "compiled.npz") or b"")))
    pairs = [(outputs[0][name], outputs[1][name]) for name in outputs[0].files]
    total = sum(a.size for a, _ in pairs)
    differing = sum(int(np.count_nonzero((a != b) & ((a == a) | (b == b)))) for a, b in pairs)
    return ("fail", f"{differing} of {total} values differ") if differing else ("pass", f"all {total} values are equal")
