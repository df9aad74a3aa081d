"""`doit report`: diagnose, and write pages with the results of the whole command."""

from collections.abc import Sequence

import msgspec

from toolchain.config.workspace import REPORT_FOLDER
from toolchain.engine.graph.task import Task
from toolchain.goals.build import Build
from toolchain.goals.diagnose import Diagnose
from toolchain.goals.test import Test
from toolchain.plan.annotations import outline_of
from toolchain.plan.chain import Chain
from toolchain.plan.rules import tool_versions
from toolchain.reports.pages import write_reports
from toolchain.reports.run_record import Details, RunRecord
from toolchain.spec.diagnosis import Diagnosis
from toolchain.spec.result import Result


class Report(Diagnose):
    own_folder = REPORT_FOLDER
    most_layers_rebuilt = Test.most_layers_rebuilt

    def plan(self) -> list[Chain]:
        """A tuned case is built without its tuning too, so that the page can show what that has changed."""
        chains, planner = super().plan(), self.context.planner
        self.untuned = {
            chain: planner.extend(
                chain.after_export(chain.setup.tuned(None), ("diagnose", "untuned")), "rewrite", "check"
            )
            for chain in chains
            if chain.setup.tuning and "quantize" in chain.tasks and chain.setup.runner.name != "board"
        }
        return chains

    def tasks(self) -> list[Task]:
        return list(
            dict.fromkeys((*super().tasks(), *(task for one in self.untuned.values() for task in one.tasks.values())))
        )

    def completed(self, result: Result, chain: Chain) -> Result:
        """As under `test`, a diagnosis that crashes is only a warning."""
        return result

    @classmethod
    def after_all(cls, goals: Sequence[Build], record: RunRecord) -> None:
        for goal in goals:
            for chain in goal.chains:
                if "export" in chain.tasks and chain.name in record.results:
                    _add_details(record.details, chain, goal)
        context = goals[0].context
        results = list(record.results.values())
        written = write_reports(results, record.details, context.workspace, context.scheduler.folder)
        record.closing_lines += (f"Wrote {path}" for path in written)


def _add_details(details: Details, chain: Chain, goal: Build) -> None:
    scheduler, case = goal.context.scheduler, f"{chain.setup.model}/{chain.setup.case.name}"
    if case not in details.outlines:
        layers, sources = outline_of(chain, scheduler)
        details.outlines[case] = [msgspec.to_builtins(layer) | {"source": sources.get(layer.node)} for layer in layers]
    diagnosis = goal.diagnoses.get(chain) if isinstance(goal, Test) else None
    snr_db, own = (diagnosis.snr_db, ["diagnosis.json"]) if isinstance(diagnosis, Diagnosis) else ({}, [])
    files = [path for task in chain.tasks.values() for path in scheduler.folder.files_of(task)]
    files += (f"{chain.folder}/{name}" for name in (*own, "result.json"))
    details.tools.update(tool_versions({task.step.rule for task in chain.tasks.values()}))
    details.results[chain.name] = {"layer_snr_db": snr_db, "files": files}
    untuned = goal.untuned.get(chain) if isinstance(goal, Report) else None
    if untuned and (outcome := scheduler.outcomes.get(untuned.tasks["check"])) and outcome.report:
        details.results[chain.name]["untuned"] = msgspec.json.decode(outcome.report)
