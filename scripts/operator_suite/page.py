"""The table of operators, from the results of a run and of the same tests under plain pytest."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2

from scripts.operator_suite.causes import cause_of
from scripts.operator_suite.fetching import TESTS, WHEEL
from toolchain.config.target_files import TargetFiles

Result = dict[str, Any]


def node_id(model: str, test: str) -> str:
    return f"{TESTS}/{model}.py::{test}"


def upstream_outcomes(folder: Path) -> dict[str, dict[str, Any]]:
    path = folder / "upstream.jsonl"
    return {line["test"]: line for line in map(json.loads, path.read_text().splitlines())} if path.exists() else {}


def render(folder: Path) -> str:
    run = json.loads((folder / "results.json").read_text())
    results, upstream = run["results"], upstream_outcomes(folder)
    for result in results:
        result["upstream"] = upstream.get(node_id(result["model"], result["test"]))
    faults = _faults(results)
    cells: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        cells[result["model"].removeprefix("test_")][result["target"]].append(result)
    compared = [result for result in results if result["upstream"]]
    programs = [
        (result["model"], result["pte"] in result["upstream"]["pte"])
        for result in compared
        if result["pte"] and result["upstream"]["pte"]
    ]
    obstacles = [_obstacle(result["message"]) for result in results if result["verdict"] == "not-run"]
    passed = [result for result in compared if result["verdict"] == "pass"]
    template = jinja2.Template(Path(__file__).with_name("operators.md.j2").read_text(), trim_blocks=True)
    return (
        template.render(
            run=run,
            wheel=WHEEL,
            verdicts=Counter(result["verdict"] for result in results),
            ran_on=Counter(result["ran_on"] for result in results if result["verdict"] == "pass"),
            targets=TargetFiles(folder).names,
            rows={
                name: {target: _cell(found, list(faults)) for target, found in row.items()}
                for name, row in cells.items()
            },
            faults=faults,
            not_run=Counter(obstacles).most_common(),
            agreement=Counter((result["verdict"], result["upstream"]["outcome"]) for result in compared),
            too_lenient=[result for result in passed if result["upstream"]["outcome"] == "fail"],
            same_bytes=[same for _, same in programs],
            differing=sorted({f"`{model}`" for model, same in programs if not same}),
        )
        + "\n"
    )


def _is_fault(result: Result) -> bool:
    return result["verdict"] in ("fail", "error", "expected-failure")


def _faults(results: list[Result]) -> dict[str, list[Result]]:
    """By cause, the commonest first."""
    faults = defaultdict(list)
    for result in filter(_is_fault, results):
        faults[cause_of(result)].append(result)
    return dict(sorted(faults.items(), key=lambda item: (-len(item[1]), item[0])))


def _cell(results: list[Result], causes: list[str]) -> str:
    passed = [result for result in results if result["verdict"] == "pass"]
    delegated = sum(result["delegates"] > 0 and not result["cpu_ops"] for result in passed)
    numbers = sorted({causes.index(cause_of(result)) + 1 for result in results if _is_fault(result)})
    words = [f"ok {delegated}"] * bool(delegated) + [f"CPU {len(passed) - delegated}"] * (len(passed) > delegated)
    return ", ".join(words + [f"**F{number}**" for number in numbers]) or "not run"


def _obstacle(message: str) -> str:
    return re.sub(r"\d+", "N", message.removeprefix("lowerit cannot express this test: "))
