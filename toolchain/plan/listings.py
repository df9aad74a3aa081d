"""The cases of each model. Listing a model is a step, since it runs the model's file."""

import msgspec

from toolchain.config.workspace import Workspace
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.plan.planner import Planner
from toolchain.plan.selection import ListedModels
from toolchain.spec.errors import suggestion
from toolchain.spec.listing import Listing
from toolchain.spec.names import matches


class Listings:
    def __init__(self, workspace: Workspace, planner: Planner, scheduler: Scheduler) -> None:
        self._workspace = workspace
        self._planner = planner
        self._scheduler = scheduler
        self._listed: ListedModels = {}
        self.misnamed_targets: dict[str, str] = {}
        """For each model that names a target which does not exist, what to tell its author."""

    def of(self, models: list[str]) -> ListedModels:
        tasks = {model: self._planner.list_task(model) for model in models if model not in self._listed}
        outcomes = self._scheduler.settle(list(tasks.values()))
        for model, task in tasks.items():
            report = outcomes[task].report
            self._listed[model] = self._checked(model, msgspec.json.decode(report, type=Listing)) if report else None
        return {model: self._listed[model] for model in models}

    def _checked(self, model: str, listing: Listing) -> Listing | None:
        """A misspelt target would otherwise mean that a case, or an expectation, quietly never applies."""
        names = self._workspace.targets.names
        lines = {pattern: case.line for case in reversed(listing.cases) for pattern in case.target_patterns()}
        for pattern, line in lines.items():
            if not any(matches(pattern, name) for name in names):
                place = self._workspace.models[model] + (f":{line}" if line else "")
                self.misnamed_targets[model] = f"{place}: no target matches {pattern}.{suggestion(pattern, names)}"
                return None
        return listing
