"""`doit report`: one HTML page that needs nothing beside it, JUnit XML, and Markdown for a pull request."""

from collections import Counter
from typing import Any, get_args

import msgspec

from toolchain.plan.annotations import diagnosis_of, outline_of
from toolchain.plan.chains import Chain
from toolchain.plan.session import Session
from toolchain.plan.workspace import BUILD, REPORT_FOLDER, Workspace
from toolchain.reports.markup import page_templates
from toolchain.spec.result import Result, Verdict

_PAGES = ("index.html", "junit.xml", "summary.md")


def write_reports(results: list[Result], chains: list[Chain], session: Session) -> list[str]:
    by_folder = {f"{BUILD}/{chain.folder}": chain for chain in chains}
    outlines: dict[str, Any] = {}
    rows = [_row(result, by_folder.get(result.dir), outlines, session) for result in results]
    pages = render(session.workspace, results, rows, outlines)
    for name, text in pages.items():
        session.builder.folder.show_text(REPORT_FOLDER, name, {name: text})
    return [f"{BUILD}/{REPORT_FOLDER}/{name}" for name in pages]


def _row(result: Result, chain: Chain | None, outlines: dict[str, Any], session: Session) -> dict[str, Any]:
    """A result with what only the page shows. Targets share their case's outline, which is most of the data."""
    row = dict(msgspec.to_builtins(result))
    if chain is None or not chain.steps:
        return row
    case = f"{result.model}/{result.case}"
    if case not in outlines:
        layers, sources = outline_of(chain, session)
        outlines[case] = [msgspec.to_builtins(layer) | {"source": sources.get(layer.node)} for layer in layers]
    folder, steps = session.builder.folder, [*chain.steps.values(), *chain.extras.values()]
    paths = [f"{step.folder}/{name}" for step in steps for name in folder.stamp(step.folder, step.label).files]
    return row | {"layer_snr_db": diagnosis_of(chain, session).snr_db, "files": [*paths, f"{chain.folder}/result.json"]}


def render(workspace: Workspace, results: list[Result], rows: list[Any], outlines: dict[str, Any]) -> dict[str, bytes]:
    matrix: dict[str, dict[str, Counter[str]]] = {}
    for result in results:
        matrix.setdefault(result.model, {}).setdefault(result.target or "-", Counter())[result.verdict] += 1
    context = {
        "results": results,
        "data": {"results": rows, "outlines": outlines},
        "matrix": matrix,
        "targets": sorted({target for row in matrix.values() for target in row}),
        "verdicts": get_args(Verdict),
        "totals": Counter(result.verdict for result in results),
    }
    templates = page_templates(workspace, "report")
    return {name: templates.render(f"{name}.j2", context) for name in _PAGES}
