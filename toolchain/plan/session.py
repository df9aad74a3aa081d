"""One look at a workspace: its files and tools are read once, and every step is settled at most once."""

import contextlib
import os
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from toolchain.config.sweep import load_grid
from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store, default_location
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.graph.builder import Builder
from toolchain.engine.graph.step import Step
from toolchain.engine.observe.probes import Probes
from toolchain.plan.catalog import WATCHED, Catalog
from toolchain.plan.chains import Chain, Planner
from toolchain.plan.executors import Executors
from toolchain.plan.selection import Listings, Selection, select
from toolchain.plan.selector import ANY, Selector
from toolchain.plan.shards import Shard
from toolchain.plan.sweeps import Sweep, plan_sweeps
from toolchain.spec.diagnosis import TRACEABLE
from toolchain.spec.errors import suggestion
from toolchain.spec.listing import Listing
from toolchain.spec.names import matches
from toolchain.spec.params import WrappedTest

if TYPE_CHECKING:
    from toolchain.engine.remote.shared_cache import SharedCache


class Options(Struct, frozen=True):
    jobs: int | None = None
    always: bool = False
    timeout: float | None = None
    sweep_file: str | None = None
    shard: Shard | None = None
    alone: bool = False
    """Without the shared cache."""


class Goal(Struct, frozen=True):
    """What one selector asks for."""

    selector: Selector
    selection: Selection
    chains: list[Chain]
    steps: list[Step]
    """Each after those that feed it."""
    sweeps: list[Sweep]
    whole: Selection
    """What all shards select together."""

    @property
    def every_chain(self) -> list[Chain]:
        return [*self.chains, *(chain for sweep in self.sweeps for chain in sweep.chains.values())]


class _Ending(Struct):
    verdict: str
    blame: str | None


class Session:
    def __init__(self, workspace: Workspace, options: Options) -> None:
        self.workspace = workspace
        self.options = options
        self.jobs = options.jobs or available_cores()
        self.store = Store(default_location())
        self.packages = Packages(self.store.memo, WATCHED)
        root, code = str(workspace.root), OwnCode(self.store.memo)
        timeout = options.timeout or workspace.settings.timeout
        self._executors = Executors(self.store, root, self.packages, code, jobs=self.jobs, timeout=timeout)
        probes = Probes(root, self.store.memo, self.packages)
        self.builder = Builder(self.store, BuildFolder(f"{root}/{BUILD}", self.store), probes, self._executors.current)
        self.builder.always = options.always
        self.builder.shared = None if options.alone else _shared_cache(workspace, self.store)
        self._catalog = Catalog(self.store.memo, self.packages, code)
        self.planner = Planner(workspace, self._catalog, probes)
        self.misnamed_targets: dict[str, str] = {}
        """For each model that names a target which does not exist, what to tell its author."""
        self._listings: Listings = {}

    def plan(self, selector: Selector, runner: str | None = None) -> Goal:
        """Runs `list` where it is stale, and nothing else."""
        selection = whole = select(selector, self.workspace, self.list_models)
        if shard := self.options.shard:
            selection = replace(whole, picks=[pick for pick in whole.picks if shard.holds(pick.model, pick.case.name)])
        listed = [model for model, listing in selection.listings.items() if listing]
        steps = [self.planner.list_step(model) for model in selection.listings]
        chains, sweeps = [], []
        if selector.last_stage == "wrappers":
            picked = {pick.model for pick in selection.picks}
            steps += [self.planner.wrapper_step(model, self.tests_of(model)) for model in listed if model in picked]
        elif selector.verb == "sweep":
            grid = load_grid(self.workspace.root, self.options.sweep_file)
            sweeps = plan_sweeps(selection.picks, grid, self.planner)
        elif selector.last_stage != "list":
            chains = [self.planner.chain(pick, selector.last_stage, runner) for pick in selection.picks]
        goal = Goal(selector, selection, chains, steps, sweeps, whole)
        steps += dict.fromkeys(step for chain in goal.every_chain for step in chain.steps.values())
        checked = [chain for chain in chains if "check" in chain.steps]
        if selector.asks_for_diagnosis:
            steps += map(self.planner.diagnose, checked)
        if selector.product == "bundle":
            steps += map(self.planner.bundle, checked)
        return goal

    def diagnoses(self, goal: Goal) -> list[Step]:
        """The steps that trace a built goal's failures. ExecuTorch's tests have one operator, so they get none."""
        steps = []
        for chain in goal.chains:
            outcome = self.builder.outcomes.get(chain.steps["check"]) if "check" in chain.steps else None
            if outcome and outcome.report and not chain.case.test:
                result = msgspec.json.decode(outcome.report, type=_Ending)
                if result.verdict == "fail" and result.blame in TRACEABLE:
                    steps.append(self.planner.diagnose(chain))
        return steps

    def tests_of(self, model: str) -> list[WrappedTest]:
        picks = select(Selector(model, "test", (model, ANY, ANY)), self.workspace, self.list_models).picks
        return [WrappedTest(pick.case.name, pick.target.name) for pick in picks]

    def list_models(self, models: list[str]) -> Listings:
        steps = {model: self.planner.list_step(model) for model in models if model not in self._listings}
        if stale := [step for step in steps.values() if not self.builder.reuse(step)]:
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(max(self.jobs, self.builder.shared.at_once if self.builder.shared else 0))
            try:
                list(pool.map(self.builder.build, stale))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        for model, step in steps.items():
            report = self.builder.outcomes[step].report
            self._listings[model] = (
                self._validated(model, msgspec.json.decode(report, type=Listing)) if report else None
            )
        return {model: self._listings[model] for model in models}

    def _validated(self, model: str, listing: Listing) -> Listing | None:
        """A misspelt target would otherwise mean that a case, or an expectation, quietly never applies."""
        names = self.workspace.targets.names
        lines = {pattern: case.line for case in reversed(listing.cases) for pattern in case.target_patterns()}
        for pattern, line in lines.items():
            if not any(matches(pattern, name) for name in names):
                place = self.workspace.models[model] + (f":{line}" if line else "")
                self.misnamed_targets[model] = f"{place}: no target matches {pattern}.{suggestion(pattern, names)}"
                return None
        return listing

    def on_cluster(self) -> contextlib.AbstractContextManager[int]:
        """Within it, actions go to the cluster if there is one. Gives how many that can run at once."""
        return self._executors.on_cluster(self._catalog.toolchain, always=self.options.always)


def _shared_cache(workspace: Workspace, store: Store) -> "SharedCache | None":
    if not (os.environ.get("LOWERIT_REMOTE_CACHE") or workspace.settings.remote_cache.url):
        return None
    from toolchain.config.remote import find_remote
    from toolchain.engine.remote.shared_cache import SharedCache

    remote = find_remote(workspace.settings.remote_cache, workspace.root)
    return SharedCache(remote, store) if remote else None


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
