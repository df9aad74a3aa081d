"""Makes the tasks of the pipeline's stages, and feeds each the files that it takes. Nothing runs here."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from toolchain.config.build_params import build_params, test_seed
from toolchain.config.setup import Setup
from toolchain.config.stage import Latest, Stage
from toolchain.config.tuning_files import load_tunings
from toolchain.config.workspace import Workspace
from toolchain.engine.graph.step import Constant, Feed, Rule, Step
from toolchain.engine.graph.task import Layout, Task
from toolchain.engine.observe.probes import Probes
from toolchain.pipeline import PIPELINE
from toolchain.plan.chain import Chain
from toolchain.plan.layouts import layout_of
from toolchain.plan.rules import Rules
from toolchain.plan.selection import Pick
from toolchain.plan.sharing import shareable
from toolchain.spec.bundle import TEMPLATE_PREFIX
from toolchain.spec.errors import UsageError
from toolchain.spec.names import folder_of
from toolchain.spec.params import Build, ModelFile
from toolchain.spec.result import Owner
from toolchain.spec.source_code import View

Value = TypeVar("Value")
_encode = msgspec.json.Encoder(order="deterministic").encode


class Planner:
    def __init__(self, workspace: Workspace, rules: Rules, probes: Probes) -> None:
        self._workspace = workspace
        self._rules = rules
        self._probes = probes
        self._known: dict[Any, Any] = {}
        self._builds: dict[bytes, Build] = {}
        self.constant = functools.cache(_read_constant)
        self.model_file = functools.cache(self._model_file)
        self.tunings = functools.cache(lambda model: load_tunings(workspace.root, workspace.models[model]))
        self.templates = functools.cache(self._templates)
        self.list_task = functools.cache(self._list_task)

    def setup(self, pick: Pick) -> Setup:
        model, case, target = pick.model, pick.case, pick.target
        expect = case.expectations_on(target)
        tuning = self.tunings(model).get((case.name, target.name))
        build = (case.test and case.test.build) or self._build_params(
            target.config, case.choices, case.without_rules, tuning
        )
        if case.kind != "graph":
            build = msgspec.structs.replace(build, quantize=None)
        return Setup(model, self.model_file(model, "model"), case, target, expect, build, tuning=tuning)

    def chain(self, setup: Setup, last: str, folder: str | None = None, owner: str | None = None) -> Chain:
        """Plans no further than the stage `last`, so that lowering never has to look for a runner."""
        folder = folder or folder_of(setup.model, setup.case.name, setup.target.name)
        return self.extend(Chain(setup, folder, owner or setup.target.name), "export", last)

    def extend(self, chain: Chain, first: str, last: str) -> Chain:
        """Adds those of the stages from `first` to `last` that apply."""
        setup, test = chain.setup, chain.setup.case.test
        if setup.expect.skip is not None or (test and test.unsupported):
            return chain
        skipped: tuple[Stage, ...] = ()
        for stage in _stages(first, last, setup.build.lower.dialect.backend):
            if setup.case.kind not in stage.kinds:
                continue
            # A test that raised while it was listed is only exported, which shows its error.
            if test and not test.build and stage.name != "export":
                break
            if stage.when is None or stage.when(setup):
                self._add(chain, stage, stage.params(setup) if stage.params else None, (), skipped)
                skipped = ()
            elif all(done.per != stage.per for done in chain.stages):  # Or an earlier stage has outdated it already.
                skipped += (stage,)
        return chain

    def add(self, chain: Chain, stage: str, params: object, constants: Iterable[Constant] = ()) -> Task:
        """Adds a stage that runs on request."""
        return self._add(
            chain, PIPELINE.of_kind(stage, chain.setup.case.kind) or PIPELINE[stage], params, tuple(constants), ()
        )

    def model_task(
        self, name: str, model: str, params: object, folder: str, layout: Layout, constants: Iterable[Constant] = ()
    ) -> Task:
        """The task of a stage that takes no other stage's files."""
        is_tflite = self._workspace.models[model].endswith(".tflite")
        stage = PIPELINE.of_kind(name, "tflite" if is_tflite else "graph") or PIPELINE[name]
        step = self._step(stage, self._rules.of(stage), params, (), tuple(constants))
        needs = () if stage.runs_users_code else (self.list_task(model),)
        return Task(f"{name}:{model}", step, needs, folder, layout, tuple(layout.shows), Owner(name, model))

    def _build_params(self, *settings: Any) -> Build:
        """Most cases have the same settings."""
        if (key := msgspec.json.encode(settings)) not in self._builds:
            self._builds[key] = build_params(*settings)
        return self._builds[key]

    def _templates(self, folder: str, prefix: str = TEMPLATE_PREFIX) -> tuple[Constant, ...]:
        return tuple(Constant.of(prefix + name, data) for name, data in self._workspace.templates(folder).items())

    def _list_task(self, model: str) -> Task:
        return self.model_task("list", model, self.model_file(model), folder_of(model), layout_of(PIPELINE["list"]))

    def _model_file(self, model: str, view: View | Literal["file"] = "code") -> ModelFile:
        path = self._workspace.models[model]
        return ModelFile(path, self._probes.answer(f"{view}:{path}"), test_seed() if model.startswith("test_") else 0)

    def _add(
        self, chain: Chain, stage: Stage, params: object, constants: tuple[Constant, ...], skipped: tuple[Stage, ...]
    ) -> Task:
        setup, tasks = chain.setup, chain.tasks
        wiring = _wiring(stage, chain.stages, setup.build.lower.dialect.backend)
        feeds = tuple([Feed(tasks[maker].step, names, renamed) for maker, names, renamed in wiring])
        needs = tuple({tasks[maker]: None for maker, _, _ in wiring}) or (self.list_task(setup.model),)
        if stage.reads:
            constants += tuple(self.constant(name, path) for name, path in stage.reads(setup).items())
        if stage.templates:
            constants += self.templates(stage.templates)
        runner = (setup.runner.name, setup.accelerator) if stage.uses_runner else ()
        step = self._step(stage, self._rules.of(stage, *runner), params, feeds, constants)
        if setup.case.has_samples:
            step = self._shared(msgspec.structs.replace(step, shareable=shareable(stage, feeds)))
        task = tasks[stage.name] = self._shared(_placed(step, needs, stage, chain, layout_of(stage, skipped)))
        chain.stages += (stage,)
        return task

    def _step(
        self, stage: Stage, rule: Rule, params: object, feeds: tuple[Feed, ...], constants: tuple[Constant, ...]
    ) -> Step:
        return self._shared(Step(rule, _encode(params), feeds, constants, stage.report[1] if stage.report else None))

    def _shared(self, value: Value) -> Value:
        """Equal steps and tasks are equal anyway; as one object they are also quick to compare."""
        return self._known.setdefault(value, value)  # type: ignore[no-any-return]


def _placed(step: Step, needs: tuple[Task, ...], stage: Stage, chain: Chain, layout: Layout) -> Task:
    model, case = chain.setup.model, chain.setup.case.name
    outputs = _outputs(stage, chain.setup.build.lower.dialect.backend)
    if chain.trial:
        reported_as, trial = chain.trial
        name = ":".join((reported_as, *chain.folder.split("/"), trial, stage.name))
        return Task(name, step, needs, outputs=outputs, owner=Owner(reported_as, model, case, chain.owner))
    folder, target = (folder_of(model, case), None) if stage.per == "case" else (chain.folder, chain.owner)
    if stage.uses_runner and chain.setup.forced_runner:  # It must not replace the files of the target's own runner.
        folder += f"/{chain.setup.forced_runner.name}"
    name = f"{stage.name}:{folder.replace('/', ':')}"
    return Task(name, step, needs, folder, layout, outputs, Owner(stage.name, model, case, target))


@functools.cache
def _outputs(stage: Stage, backend: str) -> tuple[str, ...]:
    return tuple(stage.files(backend))


@functools.cache
def _stages(first: str, last: str, backend: str) -> list[Stage]:
    return [stage for stage in PIPELINE.between(first, last) if stage.backend in (None, backend)]


@functools.cache
def _wiring(stage: Stage, earlier: tuple[Stage, ...], backend: str) -> list[tuple[str, frozenset[str], str | None]]:
    """For each of the stage's feeds: the earlier stage, its files, and the name that the one file is read under."""
    makers: Mapping[str, str] = {name: maker.name for maker in earlier for name in maker.files(backend)}
    plain: dict[str, list[str]] = {}
    renamed: list[tuple[str, frozenset[str], str | None]] = []
    for taken in stage.takes:
        if isinstance(taken, Latest):
            latest = [name for name in makers if name in taken.of][-1]
            renamed.append((makers[latest], frozenset([latest]), taken.name))
        elif taken in makers:
            plain.setdefault(makers[taken], []).append(taken)
    return renamed + [(maker, frozenset(names), None) for maker, names in plain.items()]


def _read_constant(name: str, path: str | Path) -> Constant:
    try:
        return Constant.of(name, Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
