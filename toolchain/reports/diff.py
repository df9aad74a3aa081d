"""`doit diff` in the terminal, and as Markdown for a pull request."""

from collections import Counter

from msgspec import Struct

from toolchain.config.workspace import BUILD, REPORT_FOLDER, Workspace
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.reports.changes import Change
from toolchain.reports.markup import page_templates
from toolchain.reports.text import Printer, printable

PAGE = "diff.md"


class Diff(Struct, frozen=True):
    baseline: str
    compared: int
    changes: list[Change]
    tools: dict[str, tuple[str, str]]
    """The tools whose versions differ: then and now."""
    messages: dict[str, str]
    """For each result that has one."""

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.kind == "regression"]

    @property
    def causes(self) -> dict[str, str]:
        names = (change.result for change in self.regressions if change.what == "verdict")
        return {name: self.messages[name] for name in names if name in self.messages}

    @property
    def tally(self) -> str:
        counts = Counter(change.kind for change in self.changes)
        kinds = [f"{count} {kind}{'s' * (count != 1)}" for kind, count in counts.items()]
        found = ", ".join(kinds if self.regressions else ["no regression", *kinds])
        return f"{found} in {self.compared} result{'s' * (self.compared != 1)}"


def print_diff(printer: Printer, diff: Diff) -> None:
    if diff.changes:
        rows = [(change.kind, change.result, change.what, change.before, change.after) for change in diff.changes]
        printer.line()
        printer.table(("kind", "result", "what", "baseline", "now"), rows)
    for name, message in diff.causes.items():
        printer.line(f"\n{name}\n  {printable(message)}")
    printer.line()
    for tool, (before, after) in diff.tools.items():
        printer.line(printable(f"{tool} went from {before} to {after}."))
    printer.line(f"Against {printable(diff.baseline)}: {diff.tally}.")


def write_diff(diff: Diff, workspace: Workspace, folder: BuildFolder) -> str:
    text = page_templates(workspace, "report").render(f"{PAGE}.j2", {"diff": diff})
    folder.show_text(REPORT_FOLDER, PAGE, {PAGE: text})
    return f"{BUILD}/{REPORT_FOLDER}/{PAGE}"
