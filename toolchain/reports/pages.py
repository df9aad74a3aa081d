"""`doit report`: one HTML page that needs nothing beside it, JUnit XML, and Markdown for a pull request."""

import os
import time
from collections import Counter
from typing import get_args

import msgspec

from toolchain.config.workspace import BUILD, REPORT_FOLDER, Workspace
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.reports.markup import page_templates
from toolchain.reports.run_record import Details
from toolchain.spec.names import unescape
from toolchain.spec.result import Result, Verdict

PAGES = ("index.html", "junit.xml", "summary.md")
_TOOLS_SHOWN = ("lowerit", "executorch", "torch", "vela", "model-converter")
_MODELS_IN_THE_TITLE = 3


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
    epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
    context = {
        "title": _title(sorted(matrix)),
        # SOURCE_DATE_EPOCH is the usual way to ask for a reproducible file.
        "date": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(int(epoch) if epoch.isdecimal() else None)),
        "tools": {name: details.tools[name] for name in _TOOLS_SHOWN if name in details.tools},
        "results": results,
        "data": {"results": rows, "outlines": dict(sorted(details.outlines.items()))},
        "matrix": matrix,
        "targets": sorted({target for row in matrix.values() for target in row}),
        "verdicts": get_args(Verdict),
        "totals": Counter(result.verdict for result in results),
    }
    templates = page_templates(workspace, "report")
    return {name: templates.render(f"{name}.j2", context) for name in PAGES}


def _title(models: list[str]) -> str:
    named = ", ".join(map(unescape, models)) if len(models) <= _MODELS_IN_THE_TITLE else f"{len(models)} models"
    return f"lowerit report on {named.encode(errors='replace').decode()}"
