"""`doit crosscheck`: our simulator against Arm's FVP, on the same bytes."""

import io
import sys

import msgspec
import numpy as np

from toolchain.cli.errors import ERROR, FAILURE
from toolchain.cli.invocation import Invocation
from toolchain.config.workspace import Workspace
from toolchain.plan.chains import Chain
from toolchain.plan.results import model_errors
from toolchain.plan.selector import parse
from toolchain.plan.session import Options, Session
from toolchain.reports.text import Printer
from toolchain.spec.errors import UsageError
from toolchain.spec.stage_reports import Executed

_RUNNERS = ("simulator", "fvp")
_STATUS = {"pass": 0, "fail": FAILURE, "not-run": FAILURE, "error": ERROR}


def crosscheck(selectors: list[str]) -> int:
    workspace = Workspace(".")
    session, invocation = Session(workspace, Options()), Invocation(workspace, Options())
    goals = [session.plan(msgspec.structs.replace(parse(selector), verb="lower")) for selector in selectors]
    rows = [(result.model, "error", result.message) for goal in goals for result in model_errors(goal, session)]
    names = [
        chain.name
        for goal in goals
        for chain in goal.chains
        if chain.steps and chain.target.config.backend == "ethos-u"
    ]
    if not names and not rows:
        raise UsageError(f"{' '.join(selectors)}: no selected case has an Ethos-U target")
    executed = invocation.reach(session, [(f"execute:{name}", runner) for name in names for runner in _RUNNERS])
    for name, ours, arms in zip(names, executed[::2], executed[1::2], strict=True):
        rows.append((name, *_compare(ours.chains[0], arms.chains[0], session)))
    Printer(sys.stdout).table(("case", "verdict", "simulator against FVP"), rows)
    return max(_STATUS[verdict] for _, verdict, _ in rows)


def _compare(ours: Chain, arms: Chain, session: Session) -> tuple[str, str]:
    builder, outputs = session.builder, []
    for runner, chain in zip(_RUNNERS, (ours, arms), strict=True):
        for step in chain.steps.values():
            if error := builder.outcomes[step].error:
                return "error", f"{step.stage.name}: {error.message}"
        execute = chain.steps["execute"]
        facts = msgspec.json.decode(builder.read(execute, "execute.json") or b"{}", type=Executed)
        if facts.not_run:
            return "not-run", facts.not_run.message
        if facts.ran_on is None:
            return "fail", f"on the {runner}: {facts.compiled_fault}"
        outputs.append(np.load(io.BytesIO(builder.read(execute, "compiled.npz") or b"")))
    pairs = [(outputs[0][name], outputs[1][name]) for name in outputs[0].files]
    total = sum(one.size for one, _ in pairs)
    differing = sum(int(np.count_nonzero((one != other) & ((one == one) | (other == other)))) for one, other in pairs)
    return ("fail", f"{differing} of {total} values differ") if differing else ("pass", f"all {total} values are equal")
