"""The cases of each model. Listing a model is a step, since it runs the model's file."""

import contextlib
import os

import msgspec

from toolchain.config.tuning_files import tuning_path
from toolchain.config.workspace import Workspace
from toolchain.engine import files
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.engine.graph.task import Task
from toolchain.engine.observe.probes import describe_limitation
from toolchain.engine.warnings import warn_once
from toolchain.plan.layouts import ALL_OF_A_CASE, label_of
from toolchain.plan.planner import Planner
from toolchain.plan.selection import ListedModels
from toolchain.spec.errors import suggestion
from toolchain.spec.listing import CASES_FILE, Listing, cases_by_folder
from toolchain.spec.names import matches
from toolchain.spec.tuning import Tuning


class Listings:
    def __init__(self, workspace: Workspace, planner: Planner, scheduler: Scheduler) -> None:
        self._workspace = workspace
        self._planner = planner
        self._scheduler = scheduler
        self._listed: ListedModels = {}
        self.misnamed_targets: dict[str, str] = {}
        """For each model that names a target which does not exist, or whose tuning does, what to tell its author."""

    def of(self, models: list[str]) -> ListedModels:
        tasks = {model: self._planner.list_task(model) for model in models if model not in self._listed}
        shown = {model: self._shown_listing(task) for model, task in tasks.items()}
        outcomes = self._scheduler.settle(list(tasks.values())) if tasks else {}
        for model, task in tasks.items():
            report, record = outcomes[task].report, outcomes[task].record
            listing = self._show(task, report, shown[model]) if report else None
            if record and record.limitation:
                warn_once("observation", describe_limitation(record.limitation))
            if listing and (mistake := self._mistake_in(model, listing)):
                self.misnamed_targets[model], listing = mistake, None
            self._listed[model] = listing
        return {model: self._listed[model] for model in models}

    def _show(self, task: Task, report: bytes, shown: bytes | None) -> Listing:
        code = self._scheduler.builder.probes.code(self._workspace.models[task.owner.model], "code")
        listing = msgspec.json.decode(report, type=Listing).with_lines(code.line_at)
        if (text := msgspec.json.encode(listing, order="deterministic")) != shown:
            self._withdraw_changed_cases(task, shown, text)
        with contextlib.suppress(OSError):  # The first task that shows a file meets the same fault, and reports it.
            self._scheduler.folder.show_text(task.folder, label_of(CASES_FILE), {CASES_FILE: text})
        return listing

    def _shown_listing(self, task: Task) -> bytes | None:
        with contextlib.suppress(OSError):
            return files.read(f"{self._scheduler.folder.root}/{task.folder}/{CASES_FILE}")
        return None

    def _withdraw_changed_cases(self, task: Task, before: bytes | None, after: bytes) -> None:
        """A case that is gone, or expects something else now, must not keep a result that says it passed."""
        old, new, folder = cases_by_folder(before), cases_by_folder(after), self._scheduler.folder
        with contextlib.suppress(OSError):
            for entry in os.scandir(f"{folder.root}/{task.folder}"):
                if entry.is_dir() and (entry.name not in new or old.get(entry.name) != new[entry.name]):
                    folder.withdraw(f"{task.folder}/{entry.name}", ALL_OF_A_CASE)

    def _mistake_in(self, model: str, listing: Listing) -> str | None:
        """A misspelt target would otherwise mean that a case, or an expectation, quietly never applies."""
        names = self._workspace.targets.names
        lines = {pattern: case.line for case in reversed(listing.cases) for pattern in case.target_patterns()}
        for pattern, line in lines.items():
            if not any(matches(pattern, name) for name in names):
                place = self._workspace.models[model] + (f":{line}" if line else "")
                return f"{place}: no target matches {pattern}.{suggestion(pattern, names)}"
        for (case, target), tuning in self._planner.tunings(model).items():
            if problem := self._why_untunable(listing, case, target, tuning):
                return f"{tuning_path(self._workspace.models[model])}: {problem}"
        return None

    def _why_untunable(self, listing: Listing, name: str, target: str, tuning: Tuning) -> str | None:
        cases, targets = {case.name: case for case in listing.cases if not case.test}, self._workspace.targets
        if name not in cases:
            return f"the model has no case {name}.{suggestion(name, cases)}"
        if target not in targets.names:
            return f"there is no target {target}.{suggestion(target, targets.names)}"
        if targets[target].config.quantization.precision == "none":
            return f"{target} does not quantize, so nothing can be tuned on it"
        if targets[target].config.backend != "ethos-u" and tuning.vela_flags:
            return f"{target} does not use Vela, so it takes no vela_flags"
        return None
