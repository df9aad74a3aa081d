"""`doit report`: one HTML page that needs nothing beside it, JUnit XML, and Markdown for a pull request."""

import re
from collections import Counter
from typing import Any, get_args

import jinja2
import msgspec

from toolchain.plan.annotations import diagnosis_of, outline_of
from toolchain.plan.chains import Chain
from toolchain.plan.session import Session
from toolchain.plan.workspace import BUILD, Workspace
from toolchain.reports.text import printable
from toolchain.spec.errors import UsageError
from toolchain.spec.result import Result, Verdict

_FOLDER = "_report"
_PAGES = ("index.html", "junit.xml", "summary.md")
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def write_reports(results: list[Result], chains: list[Chain], session: Session) -> list[str]:
    by_folder = {f"{BUILD}/{chain.folder}": chain for chain in chains}
    outlines: dict[str, Any] = {}
    rows = [_row(result, by_folder.get(result.dir), outlines, session) for result in results]
    pages = render(session.workspace, results, rows, outlines)
    for name, text in pages.items():
        session.builder.folder.show_text(_FOLDER, name, name, text.encode(errors="replace"))
    return [f"{BUILD}/{_FOLDER}/{name}" for name in pages]


def _row(result: Result, chain: Chain | None, outlines: dict[str, Any], session: Session) -> dict[str, Any]:
    """A result with what only the page shows. Targets share their case's outline, which is most of the data."""
    row = dict(msgspec.to_builtins(result))
    if chain is None or not chain.steps:
        return row
    case = f"{result.model}/{result.case}"
    if case not in outlines:
        layers, sources = outline_of(chain, session)
        outlines[case] = [msgspec.to_builtins(layer) | {"source": sources.get(layer.node)} for layer in layers]
    folder, steps = session.builder.folder, [*chain.steps.values(), *filter(None, [chain.diagnosis])]
    paths = [f"{step.folder}/{name}" for step in steps for name in folder.stamp(step.folder, step.label).files]
    return row | {"layer_snr_db": diagnosis_of(chain, session).snr_db, "files": [*paths, f"{chain.folder}/result.json"]}


def render(workspace: Workspace, results: list[Result], rows: list[Any], outlines: dict[str, Any]) -> dict[str, str]:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: workspace.template(f"report/{name}").read_text(encoding="utf-8-sig")),
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"xml_text": lambda text: _NOT_IN_XML.sub("?", printable(text)), "markdown_text": _markdown}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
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
    try:
        return {name: environment.get_template(f"{name}.j2").render(context) for name in _PAGES}
    except jinja2.TemplateError as error:
        place = f"{error.name}:{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise UsageError(f"templates/report/{place}: {error.message}") from None


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@#:!]", lambda mark: f"&#{ord(mark.group())};", " ".join(printable(text).split()))
