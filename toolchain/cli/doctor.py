"""`doit doctor`. Finding a package proves little, so it builds and executes a small model on each kind of target."""

import importlib.metadata
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from toolchain.cli.errors import FAILURE
from toolchain.cli.init import write_workspace
from toolchain.config.workspace import Workspace
from toolchain.engine.cache.store import default_location
from toolchain.engine.warnings import warnings_given
from toolchain.plan.results import results_of
from toolchain.plan.selector import parse
from toolchain.plan.session import Options, Session
from toolchain.reports.text import Printer
from toolchain.spec.errors import UsageError
from toolchain.spec.machines import fvp_command
from toolchain.spec.sizes import format_size

Row = tuple[str, str, str]

_PACKAGES = ("torch", "executorch", "tosa-tools", "ethos-u-vela", "ai-ml-sdk-model-converter")
_TRIALS = {"tosa-int": "TOSA reference model", "u55": "Vela and the Ethos-U simulator", "vgf-fp": "VGF on Vulkan"}
_STATES = {"pass": "ok", "not-run": "missing"}


def doctor() -> int:
    printer = Printer(sys.stdout)
    printer.line("Building a small model on each kind of target...\n")
    rows = [*_packages(), _cache(), *_workspace(), *_team(), *_trials(), *_fvps()]
    printer.table(("what", "state", "detail"), rows)
    return FAILURE if any(state == "broken" for _, state, _ in rows) else 0


def _packages() -> Iterator[Row]:
    yield "python", "ok", sys.version.split()[0]
    for name in _PACKAGES:
        try:
            yield name, "ok", importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            yield name, "broken", "not installed; reinstall lowerit, or pip install 'executorch[ethos-u,vgf]'"


def _cache() -> Row:
    location = default_location()
    try:
        os.makedirs(location, exist_ok=True)
        with tempfile.TemporaryFile(dir=location, buffering=0) as file:
            file.write(b"written")
    except OSError as error:
        return "cache", "broken", f"cannot write to {location}: {error.strerror}; LOWERIT_CACHE moves it"
    return "cache", "ok", f"{location}, {format_size(shutil.disk_usage(location).free)} free"


def _workspace() -> Iterator[Row]:
    try:
        workspace = Workspace(".")
        targets = [workspace.targets[name] for name in workspace.targets.names]
        yield "workspace", "ok", f"{len(workspace.models)} models, {len(targets)} targets"
    except UsageError as error:
        yield "workspace", "broken", str(error)


def _team() -> Iterator[Row]:
    try:
        session = Session(Workspace("."), Options())
    except UsageError as error:
        yield "settings", "broken", str(error)
        return
    if shared := session.builder.shared:
        session.builder.look_up_shared(os.urandom(32).hex())
        mode = "read-only" if shared.remote.read_only else "uploads are on, but were not tried"
        detail = "; ".join(warnings_given()) or f"{shared.remote.location}; {mode}"
        yield (
            "shared cache",
            "broken" if warnings_given() else "ok",
            detail,
        )
    try:
        with session.on_cluster() as slots:
            if slots:
                yield "cluster", "ok", f"it can run {slots} actions at once"
    except (UsageError, ConnectionError) as error:
        yield "cluster", "broken", str(error)


def _trials() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_workspace(Path(folder))
        # Never from the cache: the question is whether it works today.
        session = Session(Workspace(folder), Options(always=True, alone=True))
        for target, title in _TRIALS.items():
            goal = session.plan(parse(f"test:example:small:{target}"), "simulator" if target == "u55" else None)
            for step in goal.steps:
                session.builder.build(step)
            result = results_of(goal, session)[0]
            yield title, _STATES.get(result.verdict, "broken"), result.message or f"executed on {result.ran_on}"


def _fvps() -> Iterator[Row]:
    for npu in ("u55", "u65", "u85"):
        command = fvp_command(f"ethos-{npu}")
        if path := shutil.which(command):
            yield f"FVP for {npu}", "ok", f"found, but not started: {path}"
        else:
            yield f"FVP for {npu}", "missing", f"optional; install {command} from Arm (docs/runners.md)"
