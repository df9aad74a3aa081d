"""build/last-run.json: every action and result of the latest invocation, cached work included."""

from pathlib import Path

import msgspec

from toolchain.engine import files
from toolchain.plan.workspace import BUILD
from toolchain.spec.result import ActionReport, Result


class LastRun(msgspec.Struct):
    format: int = 1
    actions: list[ActionReport] = []
    results: list[Result] = []
    exit_status: int = 0
    seconds: float = 0.0


def last_run_path(root: Path) -> str:
    return f"{root}/{BUILD}/last-run.json"


def write_last_run(root: Path, run: LastRun) -> None:
    files.write(last_run_path(root), msgspec.json.encode(run) + b"\n")
