"""`doit doctor`. Finding a package proves little, so it builds and executes a small model on each kind of target."""

import importlib.metadata
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from toolchain.backends.table import BACKENDS
from toolchain.cli.init import write_workspace
from toolchain.config.workspace import Workspace
from toolchain.engine.cache.store import default_location
from toolchain.engine.observe.probes import describe_limitation
from toolchain.engine.warnings import warnings_given
from toolchain.goals.context import Options, open_context
from toolchain.goals.main import run_goals
from toolchain.goals.test import Test
from toolchain.goals.verbs import parse
from toolchain.plan.chain import Chain
from toolchain.reports.text import Printer
from toolchain.runners.table import RUNNERS, default_runner
from toolchain.spec.errors import FAILURE, UsageError
from toolchain.spec.sizes import format_size

Row = tuple[str, str, str]

_PACKAGES = ("torch", "executorch", "tosa-tools", "ethos-u-vela", "ai-ml-sdk-model-converter")
_STATES = {"pass": "ok", "not-run": "missing"}


def run(params: dict[str, Any], words: list[str]) -> int:
    printer = Printer(sys.stdout)
    printer.line("Building a small model on each kind of target...\n")
    rows = [*_packages(), _cache(), *_workspace(), *_team(), *_trials()]
    rows += (row for runner in RUNNERS.values() if runner.doctor for row in runner.doctor())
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
        scheduler = open_context(Workspace(".")).scheduler
    except UsageError as error:
        yield "settings", "broken", str(error)
        return
    if shared := scheduler.builder.shared:
        scheduler.builder.look_up_shared(os.urandom(32).hex())
        mode = "read-only" if shared.remote.read_only else "uploads are on, but were not tried"
        detail = "; ".join(warnings_given()) or f"{shared.remote.location}; {mode}"
        yield "shared cache", "broken" if warnings_given() else "ok", detail
    try:
        with scheduler.executors:
            if cluster := scheduler.executors.cluster():
                yield "cluster", "ok", f"it can run {cluster.slots} actions at once"
    except (UsageError, ConnectionError) as error:
        yield "cluster", "broken", str(error)


class _OnDefaultRunner(Test):
    """This goal ignores LOWERIT_RUNNER, since the other runners are optional and have rows of their own."""

    def plan(self) -> list[Chain]:
        planner = self.context.planner
        return [
            planner.chain(replace(setup, forced_runner=default_runner(setup.target.config.backend)), "check")
            for setup in map(planner.setup, self.selection.picks)
        ]


def _trials() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_workspace(Path(folder))
        # Nothing is taken from a cache, since the question is whether it works today.
        context = open_context(Workspace(folder), Options(always=True, use_shared_cache=False, use_cluster=False))
        trials = dict(backend.doctor for backend in BACKENDS.values())
        goals = [_OnDefaultRunner(parse(f"test:example:small:{target}"), context) for target in trials]
        run_goals(goals, context)
        listed = context.scheduler.outcomes[context.planner.list_task("example")].record
        if listed and listed.limitation:
            yield "observing reads", "missing", describe_limitation(listed.limitation)
        elif listed:
            yield "observing reads", "ok", "in the kernel, for every thread and subprocess"
        for goal, title in zip(goals, trials.values(), strict=True):
            result = next(goal.results())
            yield title, _STATES.get(result.verdict, "broken"), result.message or f"executed on {result.ran_on}"
