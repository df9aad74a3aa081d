"""build/last-run.json: every action and result of the latest invocation, cached work included."""

from pathlib import Path

import msgspec

from toolchain.config.workspace import BUILD
from toolchain.engine import files
from toolchain.engine.graph.step import Outcome, Step
from toolchain.plan.session import Session
from toolchain.spec.result import ActionReport, Result

_LAST_RUN = f"{BUILD}/last-run.json"
TRACE = f"{BUILD}/trace.json"


class LastRun(msgspec.Struct):
    format: int = 1
    actions: list[ActionReport] = []
    results: list[Result] = []
    exit_status: int = 0
    seconds: float = 0.0
    warnings: list[str] = []


def settled(sessions: list[Session]) -> list[tuple[Step, Outcome, Session]]:
    """Each step once, after those that feed it. One that ran counts as run, though a later session found it cached."""
    found = {}
    for session in sessions:
        for step, outcome in session.builder.outcomes.items():
            if outcome.status != "blocked" and not (outcome.status == "cached" and step.name in found):
                found[step.name] = (step, outcome, session)
    return list(found.values())


def action_reports(sessions: list[Session]) -> list[ActionReport]:
    return [
        ActionReport(
            step.stage.name,
            *session.planner.subjects[step],
            outcome.status,  # type: ignore[arg-type]
            round(outcome.span.seconds, 3),
            outcome.span.worker,
        )
        for step, outcome, session in settled(sessions)
    ]


def remove_last_run(root: Path) -> None:
    for path in (f"{root}/{_LAST_RUN}", f"{root}/{TRACE}"):
        files.remove(path)


def write_last_run(root: Path, run: LastRun) -> None:
    files.write(f"{root}/{_LAST_RUN}", msgspec.json.encode(run) + b"\n")
