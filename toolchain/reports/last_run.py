"""build/last-run.json: every action and result of the latest invocation, cached work included."""

from pathlib import Path

import msgspec

from toolchain.config.workspace import BUILD
from toolchain.engine import files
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


def remove_last_run(root: Path) -> None:
    for path in (f"{root}/{_LAST_RUN}", f"{root}/{TRACE}"):
        files.remove(path)


def write_last_run(root: Path, run: LastRun) -> None:
    files.write(f"{root}/{_LAST_RUN}", msgspec.json.encode(run) + b"\n")
