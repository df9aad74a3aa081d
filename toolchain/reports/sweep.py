"""`doit sweep`: a table in the terminal; a page, a plot, JSON and a target file for each row in build/."""

from toolchain.config.sweep import SweptCase
from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.plan.layouts import RESULT
from toolchain.plan.results import as_file
from toolchain.reports.axis import Axis
from toolchain.reports.markup import page_templates
from toolchain.reports.summary import COST_HEADING, figure_cells
from toolchain.reports.text import Printer, printable
from toolchain.reports.trade_offs import Row, fastest, rows_of
from toolchain.spec.names import unescape
from toolchain.spec.result import Result

_PLOT_LEFT, _PLOT_RIGHT, _PLOT_TOP, _PLOT_BOTTOM = 90, 740, 50, 430


class SweepReport:
    def __init__(self, sweep: SweptCase, results: list[Result], workspace: Workspace) -> None:
        self.sweep = sweep
        self.results = results
        self.rows = rows_of(sweep.configurations, results)
        self._notes = ["Cycles leave out the operators on the CPU."] if any(row.cpu_ops for row in self.rows) else []
        self._templates = page_templates(workspace, "sweep")

    def target_file(self, name: str) -> bytes:
        chosen = self.sweep.configurations[name]
        context = {"sweep": self.sweep, "configuration": chosen, "extends": unescape(chosen.base.name)}
        return self._templates.render("target.toml.j2", context)

    def write(self, folder: BuildFolder) -> None:
        sweep, plotted = self.sweep, [row for row in self.rows if row.cycles and row.ram_bytes]
        targets = {row.name: self.target_file(row.name) for row in self.rows}
        budgets = {result.budget for result in self.results if result.ram_bytes}
        context = {
            "sweep": sweep,
            "rows": self.rows,
            "plotted": plotted,
            "budget": budgets.pop() if len(budgets) == 1 else None,
            "notes": self._notes,
            "marks": _marks,
            "targets": {name: text.decode() for name, text in targets.items()},
            "x": Axis([(row.ram_bytes or 0) / 1024 for row in plotted], _PLOT_LEFT, _PLOT_RIGHT),
            "y": Axis([row.cycles or 0 for row in plotted], _PLOT_BOTTOM, _PLOT_TOP),
        }
        data = {"format": 1, "model": sweep.model, "case": sweep.case, "rows": self.rows}
        texts = {name: self._templates.render(f"{name}.j2", context) for name in ("index.html", "plot.svg")}
        texts["sweep.json"] = as_file(data)
        texts |= {f"targets/{name}.toml": text for name, text in targets.items()}
        folder.show_text(sweep.folder, RESULT, texts)

    def print(self, printer: Printer, selector: str) -> None:
        heading = ("configuration", *COST_HEADING, "marks", "not verified")
        printer.line(f"\n{self.sweep.model}:{self.sweep.case}")
        cells = [(row.name, *figure_cells(row.cost, row.cpu_ops), _marks(row), row.reason) for row in self.rows]
        printer.table(heading, cells)
        for note in self._notes:
            printer.line(f"note: {note}")
        printer.line(f"\nThe plot is in {BUILD}/{self.sweep.folder}/index.html")
        if row := fastest(self.rows):
            printer.line(
                f"For a target file, such as the fastest that passes: doit {printable(selector)} --pick {row.name}"
            )
        else:
            printer.line("No configuration passes.")


def _marks(row: Row) -> str:
    rank = "best" if row.best else "best for its NPU" if row.best_for_npu else None
    budget = {True: "within budget", False: "over budget", None: None}[row.within_budget] if row.verified else None
    return ", ".join(filter(None, (rank, budget)))
