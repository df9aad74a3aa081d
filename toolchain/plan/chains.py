"""The steps that take one case to one target, each fed only what it reads."""

import functools
from pathlib import Path

import msgspec
from msgspec import Struct

from toolchain.config.workspace import Workspace
from toolchain.engine.graph.step import Constant, Feed, Stage, Step
from toolchain.engine.observe.probes import Probes
from toolchain.plan import recipes
from toolchain.plan.catalog import REPORT_TYPES, Catalog, tool_versions
from toolchain.plan.selection import Pick
from toolchain.spec.bundle import TEMPLATE_PREFIX, Bundle
from toolchain.spec.diagnosis import Diagnose
from toolchain.spec.errors import UsageError
from toolchain.spec.expect import STAGES, Expect
from toolchain.spec.listing import ListedCase
from toolchain.spec.params import Build, Compile, Execute, ExportCase, Limits, ModelFile, WrappedTest, Wrapper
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
_BUNDLED = ("export.json", "inputs.samples", "model.pte", "compile.json", "reference.npz", "compiled.npz", VERDICT_FILE)

Constants = dict[str, Constant]
Subject = tuple[str, str | None, str | None]
"""A model, perhaps with a case and a target."""


class Chain(Struct, eq=False):
    model: str
    case: ListedCase
    target: Target
    expect: Expect
    folder: str
    steps: dict[str, Step] = {}
    """By the name of their stage, in order. Empty for a case that is skipped or cannot be expressed."""

    build: Build | None = None
    extras: dict[str, Step] = {}
    """The steps after `check` that have been asked for."""

    @property
    def name(self) -> str:
        return f"{self.model}:{self.case.name}:{self.target.name}"


class Place(Struct, frozen=True):
    """Whose a step is, and where its files go. Steps of one stage in one folder are the same step."""

    subject: Subject
    folder: str

    @classmethod
    def of(cls, model: str, case: str | None = None, target: str | None = None) -> "Place":
        return cls((model, case, target), "/".join(filter(None, (model, case, target))))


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
        return self._step(self._catalog.stage("list"), Place.of(model), ModelFile(*self._model_file(model)))

    def chain(
        self, pick: Pick, last: str, runner: str | None = None, places: tuple[Place, Place] | None = None
    ) -> Chain:
        """Plans no further than the stage `last`, so that lowering never has to look for a runner.

        `places` are for the steps before the compiler and for the rest, so that chains can share the former.
        """
        model, case, target = pick.model, pick.case, pick.target
        lowering, place = places or (Place.of(model, case.name, target.name),) * 2
        chain = Chain(model, case, target, case.expectations_on(target), place.folder)
        test, stages = case.test, STAGES[: STAGES.index(last) + 1]
        if chain.expect.skip is not None or (test and test.unsupported):
            return chain
        chain.build = build = test.build if test else recipes.build_recipe(target.config, case.choices)
        self._plan_export(chain)
        if build is None:
            return chain
        self._plan_lowering(chain, build, stages, lowering)
        if build.compile and "compile" in stages:
            self._plan_compiling(chain, build.compile, stages, place)
        if "execute" in stages:
            # The same program on a runner that was asked for by name keeps its files one folder down.
            self._plan_execution(
                chain, build, runner, Place(place.subject, f"{place.folder}/{runner}") if runner else place
            )
        if "check" in stages:
            feeds = [Feed(step, _EVIDENCE) for step in chain.steps.values()]
            limits = Limits() if test else recipes.limits(target.config, chain.expect)
            check = Check(chain.expect, limits, test.assertions if test else None)
            self._add(chain, self._catalog.stage("check"), place, check, *feeds)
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
        return self._add_extra(chain, stage, Diagnose(chain.build, execute, chain.expect), feeds, constants)

    def bundle(self, chain: Chain) -> Step:
        """For a chain that reaches `check`."""
        assert chain.build is not None
        target, tools = chain.target, tool_versions(step.stage for step in chain.steps.values())
        params = Bundle(chain.model, chain.case.name, target.name, target.config.bundle, chain.build.compile, tools)
        feeds = tuple(Feed(step, _BUNDLED) for step in chain.steps.values())
        return self._add_extra(chain, self._catalog.stage("bundle"), params, feeds, self._bundle_templates)

    def wrapper_step(self, model: str, tests: list[WrappedTest]) -> Step:
        file = "test_{}.py".format(model.replace("+", "+2B").replace(".", "+2E"))  # pytest takes a dot for a package.
        params = Wrapper(model, self._workspace.models[model], file, tuple(tests))
        template = {"template": self._constant(str(self._workspace.template("test_model.py.j2")))}
        step = self._step(self._catalog.stage("wrappers"), Place.of(model), params, constants=template)
        step.folder, step.label = WRAPPERS_FOLDER, f"wrappers.{model}"
        return step

    @functools.cached_property
    def _bundle_templates(self) -> dict[str, Constant]:
        return {TEMPLATE_PREFIX + name: Constant(data) for name, data in self._workspace.templates("bundle").items()}

    def _plan_export(self, chain: Chain) -> None:
        params = ExportCase(*self._model_file(chain.model), chain.case.name)
        self._add(chain, self._catalog.stage("export"), Place.of(chain.model, chain.case.name), params)

    def _plan_lowering(self, chain: Chain, build: Build, stages: tuple[str, ...], place: Place) -> None:
        stage, export = self._catalog.stage, chain.steps["export"]
        if build.rewrites and "rewrite" in stages:
            feeds = (_graph(chain), Feed(export, ("inputs.samples",)))
            self._add(chain, stage("rewrite"), Place.of(chain.model, chain.case.name), None, *feeds)
        if build.quantize and "quantize" in stages:
            self._add(chain, stage("quantize"), place, build.quantize, _graph(chain), Feed(export, (".samples",)))
        if "lower" in stages:
            # A target that used to quantize may have left a quantized.pt2 behind.
            leftovers = () if build.quantize else ("quantize",)
            lower = stage("skeleton" if build.compile else "lower", also_supersedes=leftovers)
            self._add(chain, lower, place, build.lower, _graph(chain))

    def _plan_compiling(self, chain: Chain, recipe: Compile, stages: tuple[str, ...], place: Place) -> None:
        lower, ini = chain.steps["lower"], chain.target.config.ethos_u.vela_ini
        constants = {"vela.ini": self._constant(ini)} if ini and recipe.own_vela_ini else {}
        stage = self._catalog.stage(recipe.dialect.backend)
        compiled = self._add(chain, stage, place, recipe, Feed(lower, (".tosa",)), constants=constants)
        if "pack" in stages:
            feeds = (Feed(lower, ("skeleton.pte",)), Feed(compiled, (".vela", ".vgf")))
            self._add(chain, self._catalog.stage("pack"), place, recipe, *feeds)

    def _plan_execution(self, chain: Chain, build: Build, runner: str | None, place: Place) -> None:
        recipe = recipes.execute_recipe(build, chain.target.config, runner)
        elf = recipes.runner_elf(chain.target.config) if recipe.runner == "fvp" else None
        feeds = [Feed(chain.steps["export"], ("inputs.samples",))]
        feeds += [
            Feed(chain.steps[name], (".pte", "compile.json", "ports.json"))
            for name in ("lower", "compile", "pack")
            if name in chain.steps
        ]
        stage = self._catalog.execute(recipe.runner, recipe.accelerator)
        self._add(chain, stage, place, recipe, *feeds, constants={"runner.elf": self._constant(elf)} if elf else {})

    def _model_file(self, model: str) -> tuple[str, str, int]:
        path = self._workspace.models[model]
        return path, self._probes.answer(f"file:{path}"), self._test_seed() if model.startswith("test_") else 0

    def _add(
        self, chain: Chain, stage: Stage, place: Place, params: object, *feeds: Feed, constants: Constants | None = None
    ) -> Step:
        step = chain.steps[stage.name] = self._step(stage, place, params, feeds, constants)
        return step

    def _add_extra(
        self, chain: Chain, stage: Stage, params: object, feeds: tuple[Feed, ...], constants: Constants
    ) -> Step:
        place = Place(self.subjects[chain.steps["check"]], chain.folder)
        step = chain.extras[stage.name] = self._step(stage, place, params, feeds, constants)
        return step

    def _step(
        self,
        stage: Stage,
        place: Place,
        params: object,
        feeds: tuple[Feed, ...] = (),
        constants: Constants | None = None,
    ) -> Step:
        name = f"_{stage.name}:{place.folder.replace('/', ':')}"
        if name not in self._steps:
            encoded = msgspec.json.encode(params, order="deterministic")
            step = self._steps[name] = Step(name, stage, place.folder, stage.name, encoded, feeds, constants or {})
            step.report_type = REPORT_TYPES.get(stage.report or "")
            self.subjects[step] = place.subject
        return self._steps[name]


def _graph(chain: Chain) -> Feed:
    """The latest graph of the chain, under one name, so that a rewrite that changes nothing changes no key."""
    return Feed(next(reversed(chain.steps.values())), (".pt2",), "graph.pt2")


def _read_constant(path: str) -> Constant:
    try:
        return Constant(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
