"""The toy project's pipeline and goal, built by the real scheduler, store, fork server and shared cache."""

import functools
import os
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from scripts.histories import stages, tool
from toolchain.engine.cache.action import Action, ActionError, Record, Span
from toolchain.engine.cache.digests import Memo
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.graph.builder import Builder
from toolchain.engine.graph.executors import Executors
from toolchain.engine.graph.goal import Rounds, together
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.engine.graph.step import Constant, Feed, Finished, Rule, Step
from toolchain.engine.graph.task import Layout, Task
from toolchain.engine.job import Job
from toolchain.engine.observe.probes import Probes
from toolchain.engine.remote.shared_cache import SharedCache
from toolchain.engine.workers.protocol import Image, OnProgress
from toolchain.spec.remote import Remote

SOURCES, TARGETS, STAGES = ("one", "two"), ("near", "far"), ("read", "shout", "split", "join")
_IMAGE = Image("toy", (stages.__name__,), watched=(tool.NAME,), by_function=(tool.PASSES,))
_SHOWN = {
    "read": "text.txt",
    "shout": "loud.txt",
    "split": "part-N.bin",
    "join": "joined.txt",
    "probe": "checksum.json",
}


def _layout(stage: str, *skipped: str) -> Layout:
    outdated = (*skipped, *list(_SHOWN)[list(_SHOWN).index(stage) + 1 :])
    outdates = frozenset((*outdated, *map(_SHOWN.__getitem__, outdated)))
    excludes = frozenset(map(_SHOWN.__getitem__, skipped))
    return Layout(stage, frozenset([_SHOWN[stage]]), outdates, unread=frozenset(["lines.json"]), excludes=excludes)


_LAYOUTS = {stage: _layout(stage) for stage in _SHOWN} | {"split alone": _layout("split", "shout")}


class Machine(msgspec.Struct, frozen=True):
    workspace: Path
    cache: Path
    shared_cache: Path | None = None
    jobs: int = 1
    forks_every_stage: bool = False
    """Otherwise only the stages that must be watched go to the fork server, which is several times quicker."""
    reuses_workers: bool = True


def build(machine: Machine, sources: tuple[str, ...] = SOURCES, last: str = "join") -> list[Any]:
    """Returns what the goal found for each source and target."""
    root, store, (memo, wheels, code) = str(machine.workspace), Store(str(machine.cache)), _installation()
    packages = Packages(memo, _IMAGE.watched)
    packages.wheels = wheels
    executors = (Executors if machine.forks_every_stage else _InProcess)(
        store, root, packages, code, jobs=machine.jobs, timeout=60
    )
    remote = Remote(str(machine.shared_cache), read_only=False, timeout=60, max_file_size=1 << 20)
    shared, probes = SharedCache(remote, store) if machine.shared_cache else None, Probes(root, store.memo, packages)
    builder = Builder(store, probes, executors, shared, always=False)
    scheduler, plan = Scheduler(builder, BuildFolder(f"{root}/build", store), executors), _Plan(machine, probes)
    found = scheduler.run(together(plan.goal(source, target, last) for source in sources for target in TARGETS))
    if shared:
        shared.flush()
    return found


class _Plan:
    def __init__(self, machine: Machine, probes: Probes) -> None:
        self._probes = probes
        self._targets = tomllib.loads((machine.workspace / "targets.toml").read_text())
        self._table = Constant.of("table", (machine.workspace / "table.txt").read_bytes())
        self._rules = {
            name: Rule(
                name,
                f"{stages.__name__}:{name}",
                _IMAGE,
                {"toy": os.environ["TOY_TOOL"]} if name == "split" else {},
                observed=name == "read",
                reuses_worker=name != "read" and machine.reuses_workers,
                report="checksum.json" if name in ("join", "probe") else None,
            )
            for name in (*STAGES, "probe")
        }

    def goal(self, source: str, target: str, last: str) -> Rounds[Any]:
        """After an odd checksum it asks for a hidden step, and then for a shown one that depends on its report."""
        chain = self._chain(source, target)
        chain = [task for task in chain if STAGES.index(task.step.rule.name) <= STAGES.index(last)]
        outcomes = yield chain
        if errors := [one.error.message for one in map(outcomes.get, chain) if one and one.error]:
            return errors
        reports = [outcomes[chain[-1]].report]
        if reports[0] and int(reports[0]) % 2:
            for layout in (None, _LAYOUTS["probe"]):
                task = self._task("probe", chain[-1], "joined.txt", int(reports[-1] or 0), f"{source}/{target}", layout)
                reports.append((yield [task])[task].report)
        return reports

    def _chain(self, source: str, target: str) -> list[Task]:
        path, settings, folder = f"{source}.txt", self._targets[target], f"{source}/{target}"
        params = msgspec.json.encode({"path": path, "digest": self._probes.answer(f"file:{path}")})
        chain = [Task(source, Step(self._rules["read"], params), folder=source, layout=_LAYOUTS["read"])]
        if settings["loud"]:
            chain.append(self._task("shout", chain[-1], "text.txt", _uses_tool(), folder, _LAYOUTS["shout"]))
        text, layout = ("loud.txt", "split") if settings["loud"] else ("text.txt", "split alone")
        chain.append(self._task("split", chain[-1], text, settings["parts"], folder, _LAYOUTS[layout]))
        return [*chain, self._task("join", chain[-1], "part-N.bin", None, folder, _LAYOUTS["join"])]

    def _task(self, stage: str, need: Task, taken: str, params: object, folder: str, layout: Layout | None) -> Task:
        feed = Feed(need.step, frozenset([taken]), "text.txt" if taken == "loud.txt" else None)
        constants = (self._table,) if stage == "split" else ()
        step = Step(self._rules[stage], msgspec.json.encode(params), (feed,), constants, int)
        return Task(f"{stage}:{folder}", step, (need,), folder, layout)


class _InProcess(Executors):
    def run(self, rule: Rule, action: Action, on_progress: OnProgress) -> Finished:
        if rule.observed or (rule.name == "shout" and _uses_tool()):
            return super().run(rule, action, on_progress)
        with self.store.scratch() as folder:
            inputs = {name: self.store.blob_path(digest) for name, digest in action.inputs.items()}
            try:
                getattr(stages, rule.name)(Job(bytes(action.params), inputs, folder, 60))
            except OSError as error:
                raise ActionError(str(error)) from None
            outputs = {name: self.store.take(f"{folder}/{name}") for name in sorted(os.listdir(folder))}
        return Finished(Record(outputs), True, Span())


def _uses_tool() -> bool:
    return "TOY_USES_TOOL" in os.environ


@functools.cache
def _installation() -> tuple[Memo, dict[str, str], OwnCode]:
    """Identifying every installed package for each build would take most of the time."""
    memo = Memo(os.path.join(os.environ["XDG_RUNTIME_DIR"], "memo"))
    return memo, Packages(memo, ()).wheels, OwnCode(memo)
