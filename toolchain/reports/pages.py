"""`doit report`: one HTML page that needs nothing beside it, JUnit XML, and Markdown for a pull request."""

from collections import Counter
from typing import get_args

import msgspec

from toolchain.config.workspace import BUILD, REPORT_FOLDER, Workspace
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.reports.details import Details
from toolchain.reports.markup import page_templates
from toolchain.spec.result import Result, Verdict

PAGES = ("index.html", "junit.xml", "summary.md")


def write_reports(results: list[Result], details: Details, workspace: Workspace, folder: BuildFolder) -> list[str]:
    pages = render(workspace, results, details)
    for name, text in pages.items():
        folder.show_text(REPORT_FOLDER, name, {name: text})
    return [f"{BUILD}/{REPORT_FOLDER}/{name}" for name in pages]


def render(workspace: Workspace, results: list[Result], details: Details) -> dict[str, bytes]:
    matrix: dict[str, dict[str, Counter[str]]] = {}
    for result in results:
        matrix.setdefault(result.model, {}).setdefault(result.target or "-", Counter())[result.verdict] += 1
    rows = [msgspec.to_builtins(result) | details.results.get(result.name, {}) for result in results]
    context = {
        "results": results,
        "data": {"results": rows, "outlines": dict(sorted(details.outlines.items()))},
        "matrix": matrix,
        "targets": sorted({target for row in matrix.values() for target in row}),
        "verdicts": get_args(Verdict),
        "totals": Counter(result.verdict for result in results),
    }
    templates = page_templates(workspace, "report")
    return {name: templates.render(f"{name}.j2", context) for name in PAGES}
