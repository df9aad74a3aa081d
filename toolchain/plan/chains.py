"""The steps that take one case to one target, each fed only what it reads."""

import functools
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from toolchain.engine.probes import Probes
from toolchain.engine.step import Constant, Feed, Stage, Step
from toolchain.plan import recipes
from toolchain.plan.catalog import Catalog
from toolchain.plan.workspace import Workspace
from toolchain.spec.diagnosis import Diagnose
from toolchain.spec.errors import UsageError
from toolchain.spec.expect import Expect
from toolchain.spec.listing import ListedCase
from toolchain.spec.recipe import Build, Execute, ExportCase, Limits, ModelFile, WrappedTest, Wrapper
from toolchain.spec.result import VERDICT_FILE, Check
from toolchain.spec.target import Target

WRAPPERS_FOLDER = "_wrappers"
_EVIDENCE = (
    *(f"{stage}.json" for stage in ("export", "rewrite", "quantize", "lower", "compile", "execute")),
    *(f"{version}.npz" for version in ("float", "rewritten", "quantized", "reference", "compiled")),
    "model.pte",
    "ports.json",
    "labels.npy",
)

Subject = tuple[str, str | None, str | None]
"""A model, perhaps with a case and a target."""


class Chain(Struct, eq=False):
    model: str
    case: ListedCase
    target: str
    expect: Expect
    steps: dict[str, Step]
    """By the name of their stage, in order. Empty for a case that is skipped or cannot be expressed."""

    build: Build | None = None
    diagnosis: Step | None = None

    @property
    def folder(self) -> str:
        return f"{self.model}/{self.case.name}/{self.target}"


class Planner:
    def __init__(self, workspace: Workspace, catalog: Catalog, probes: Probes) -> None:
        self._workspace = workspace
        self._catalog = catalog
        self._probes = probes
        self._steps: dict[str, Step] = {}
        self._constant = functools.cache(_read_constant)
        self._test_seed = functools.cache(recipes.test_seed)
        self.subjects: dict[Step, Subject] = {}

    def list_step(self, model: str) -> Step:
        return self._step(self._catalog.stage("list"), (model, None, None), ModelFile(*self._model_file(model)))

    def chain(self, model: str, case: ListedCase, target: Target, last: str, runner: str | None = None) -> Chain:
        """Plans no further than the stage `last`, so that lowering never has to look for a runner."""
        chain = Chain(model, case, target.name, case.expectations_on(target), {})
        test = case.test
        if chain.expect.skip is not None or (test and test.unsupported):
            return chain
        build = test.build if test else recipes.build_recipe(target.config, case.choices)
        self._plan_export(chain)
        if build is not None:
            chain.build = build
            self._plan_graph(chain, build, last)
            if last not in ("export", "rewrite", "quantize"):
                self._plan_program(chain, build, target, last)
            if last in ("execute", "check"):
                self._plan_execution(chain, build, target, runner)
            if last == "check":
                feeds = [Feed(step, _EVIDENCE) for step in chain.steps.values()]
                limits = Limits() if test else recipes.limits(target.config, chain.expect)
                check = Check(chain.expect, limits, test.assertions if test else None)
                self._add(chain, self._catalog.stage("check"), check, *feeds)
        return chain

    def diagnose(self, chain: Chain) -> Step:
        """For a chain that reaches `check`."""
        assert chain.build is not None
        steps = chain.steps
        execute = msgspec.json.decode(steps["execute"].params, type=Execute)
        feeds = (
            Feed(steps.get("rewrite", steps["export"]), (".pt2",), "graph.pt2"),
            Feed(steps["export"], ("export.json", "inputs.samples", "float.npz")),
            *([Feed(steps["quantize"], ("quantized.pt2", "quantized.npz"))] if "quantize" in steps else []),
            Feed(steps["execute"], ("reference.npz", "compiled.npz")),
            Feed(steps["check"], (VERDICT_FILE,)),
        )
        constants = {name: constant for step in steps.values() for name, constant in step.constants.items()}
        stage = self._catalog.execute(execute.runner, execute.accelerator, "diagnose")
        subject = (chain.model, chain.case.name, chain.target)
        chain.diagnosis = self._step(stage, subject, Diagnose(chain.build, execute, chain.expect), feeds, constants)
        return chain.diagnosis

    def wrapper_step(self, model: str, tests: list[WrappedTest]) -> Step:
        file = "test_{}.py".format(model.replace("+", "+2B").replace(".", "+2E"))  # pytest takes a dot for a package.
        params = Wrapper(model, self._workspace.models[model], file, tuple(tests))
        template = {"template": self._constant(str(self._workspace.template("test_model.py.j2")))}
        step = self._step(self._catalog.stage("wrappers"), (model, None, None), params, constants=template)
        step.folder, step.label = WRAPPERS_FOLDER, f"wrappers.{model}"
        return step

    def _plan_export(self, chain: Chain) -> None:
        params = ExportCase(*self._model_file(chain.model), chain.case.name)
        chain.steps["export"] = self._step(self._catalog.stage("export"), (chain.model, chain.case.name, None), params)

    def _plan_graph(self, chain: Chain, build: Build, last: str) -> None:
        stage, subject, export = self._catalog.stage, (chain.model, chain.case.name, None), chain.steps["export"]
        if build.rewrites and last != "export":
            feeds = (_graph(chain), Feed(export, ("inputs.samples",)))
            chain.steps["rewrite"] = self._step(stage("rewrite"), subject, None, feeds)
        if build.quantize and last not in ("export", "rewrite"):
            self._add(chain, stage("quantize"), build.quantize, _graph(chain), Feed(export, (".samples",)))

    def _plan_program(self, chain: Chain, build: Build, target: Target, last: str) -> None:
        # A target that used to quantize may have left a quantized.pt2 behind.
        leftovers = () if build.quantize else ("quantize",)
        lower_stage = self._catalog.stage("skeleton" if build.compile else "lower", also_supersedes=leftovers)
        lower = self._add(chain, lower_stage, build.lower, _graph(chain))
        if build.compile is None or last == "lower":
            return
        ini = target.config.ethos_u.vela_ini
        constants = {"vela.ini": self._constant(ini)} if ini and build.compile.own_vela_ini else {}
        stage = self._catalog.stage(build.compile.dialect.backend)
        compiled = self._add(chain, stage, build.compile, Feed(lower, (".tosa",)), constants=constants)
        if last != "compile":
            feeds = (Feed(lower, ("skeleton.pte",)), Feed(compiled, (".vela", ".vgf")))
            self._add(chain, self._catalog.stage("pack"), build.compile, *feeds)

    def _plan_execution(self, chain: Chain, build: Build, target: Target, runner: str | None) -> None:
        recipe = recipes.execute_recipe(build, target.config, runner)
        elf = recipes.runner_elf(target.config) if recipe.runner == "fvp" else None
        feeds = [Feed(chain.steps["export"], ("inputs.samples",))]
        feeds += [
            Feed(chain.steps[name], (".pte", "compile.json", "ports.json"))
            for name in ("lower", "compile", "pack")
            if name in chain.steps
        ]
        stage = self._catalog.execute(recipe.runner, recipe.accelerator)
        constants = {"runner.elf": self._constant(elf)} if elf else {}
        self._add(chain, stage, recipe, *feeds, constants=constants, variant=runner)

    def _model_file(self, model: str) -> tuple[str, str, int]:
        path = self._workspace.models[model]
        return path, self._probes.answer(f"file:{path}"), self._test_seed() if model.startswith("test_") else 0

    def _add(self, chain: Chain, stage: Stage, params: object, *feeds: Feed, **options: Any) -> Step:
        step = self._step(stage, (chain.model, chain.case.name, chain.target), params, feeds, **options)
        chain.steps[stage.name] = step
        return step

    def _step(
        self,
        stage: Stage,
        subject: Subject,
        params: object,
        feeds: tuple[Feed, ...] = (),
        constants: dict[str, Constant] | None = None,
        variant: str | None = None,
    ) -> Step:
        """A `variant` of a step, such as the same program on another runner, keeps its files one folder down."""
        parts = [part for part in (*subject, variant) if part]
        name = f"_{stage.name}:{':'.join(parts)}"
        if name not in self._steps:
            encoded = msgspec.json.encode(params, order="deterministic")
            step = self._steps[name] = Step(name, stage, "/".join(parts), stage.name, encoded, feeds, constants or {})
            self.subjects[step] = subject
        return self._steps[name]


def _graph(chain: Chain) -> Feed:
    """The latest graph of the chain, under one name, so that a rewrite that changes nothing changes no key."""
    return Feed(next(reversed(chain.steps.values())), (".pt2",), "graph.pt2")


def _read_constant(path: str) -> Constant:
    try:
        return Constant(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
