"""`doit diff`. It builds what it compares, so it can never pass on the results of an older run."""

import sys
from pathlib import Path
from typing import Any

from toolchain.cli.commands import OurCommand
from toolchain.cli.doit.options import BUILD_OPTIONS, build_options
from toolchain.cli.doit.parsing import option
from toolchain.cli.errors import complain
from toolchain.config.baseline import FILE_NAME, FORMAT, Baseline, Entry, load_baseline
from toolchain.config.workspace import REPORT_FOLDER, Workspace
from toolchain.engine import files
from toolchain.goals.build import Build
from toolchain.goals.context import Context, open_context
from toolchain.goals.main import build, plan_goal
from toolchain.goals.verbs import parse
from toolchain.plan.rules import tool_versions
from toolchain.reports import diff as report
from toolchain.reports.changes import compare
from toolchain.reports.last_run import LastRun, write_last_run
from toolchain.reports.run_record import RunRecord
from toolchain.reports.summary import action_tally
from toolchain.reports.text import Printer, printable
from toolchain.spec.errors import ERROR, FAILURE, NoMatchError, UsageError
from toolchain.spec.names import matches


class Diff(OurCommand):
    doc_purpose = "compare results with a committed baseline, and exit with 1 on a regression"
    doc_usage = "[SELECTOR ...]"
    doc_description = "Without a selector, it takes those that the baseline was made with."
    cmd_options = (
        option("baseline", str, f"the baseline's file [default: {FILE_NAME}]"),
        option("update", bool, "accept the current results into the baseline", False),
        *BUILD_OPTIONS,
    )

    def execute(self, params: Any, words: list[str]) -> int:
        workspace, options = Workspace("."), build_options(params)
        context, record = open_context(workspace, options), RunRecord(workspace.root, sys.stdout)
        context.scheduler.folder.withdraw(REPORT_FOLDER, [report.PAGE])
        path, printer = Path(params["baseline"] or FILE_NAME), Printer(sys.stdout)
        stored = load_baseline(path)
        if stored is None and not params["update"]:
            raise UsageError(f"there is no {path}; `doit diff --update [SELECTOR ...]` writes one")
        old = stored or Baseline(FORMAT, [], {}, {})
        selectors = [":".join(("test", *parse(word).parts)) for word in words or old.selectors or ["test"]]
        if old.selectors and not words:
            selectors = [text for text in selectors if _still_matches(text, context)]

        goals, _ = build(selectors, context, record)
        run = record.last_run()
        now = {result.name: Entry.of(result) for result in run.results}
        then = {name: entry for name, entry in old.results.items() if not words or _is_selected(name, goals, workspace)}
        tools = tool_versions(task.step.rule for goal in goals for task in goal.tasks())
        changed = {name: (was, tools[name]) for name, was in old.tools.items() if tools.get(name, was) != was}
        messages = {result.name: result.message for result in run.results if result.message}
        diff = report.Diff(str(path), len(now), compare(then, now, workspace.settings.diff), changed, messages)
        if stored:
            report.print_diff(printer, diff)
            printer.line(f"Wrote {report.write_diff(diff, workspace, context.scheduler.folder)}")
        printer.line(action_tally(run))
        if params["update"]:
            run.exit_status = _update(path, old, Baseline(FORMAT, selectors, tools, now), then, run)
        else:
            run.exit_status = FAILURE if diff.regressions else 0
        write_last_run(workspace.root, run)
        return run.exit_status


def _update(path: Path, old: Baseline, new: Baseline, replaced: dict[str, Entry], run: LastRun) -> int:
    if unlisted := [result for result in run.results if result.case is None]:
        return complain(f"{unlisted[0].message}; {path} is unchanged, since it would lose that model", ERROR)
    failing = sum(entry.verdict in ("fail", "error", "not-run") for entry in new.results.values())
    if kept := {name: entry for name, entry in old.results.items() if name not in replaced}:
        # Some of the results are then still those of the older tools.
        tools = old.tools | {name: _both(old.tools.get(name, now), now) for name, now in new.tools.items()}
        new = Baseline(FORMAT, sorted({*old.selectors, *new.selectors}), tools, kept | new.results)
    files.rewrite(str(path), new.encode())
    caveat = f"; results that did not pass, and will not count as regressions: {failing}" if failing else ""
    Printer(sys.stdout).line(f"Wrote {printable(str(path))}{caveat}.")
    return 0


def _still_matches(selector: str, context: Context) -> bool:
    """A baseline's selector whose model is gone is a regression to report, and not a mistake in the command."""
    try:
        plan_goal(selector, context)
    except NoMatchError:
        return False
    return True


def _is_selected(name: str, goals: list[Build], workspace: Workspace) -> bool:
    """Whether the goals select a result of this name, or would if its model or case still existed."""
    parts = name.split(":")
    return any(
        all(map(matches, goal.selection.patterns, parts))
        and (parts[0] in goal.selection.listings or parts[0] not in workspace.models)
        for goal in goals
    )


def _both(before: str, after: str) -> str:
    return " and ".join(sorted({*before.split(" and "), after}))
