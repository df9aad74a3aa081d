"""The closing report: a table, then each problem with its cause, its log and the command that repeats it."""

from collections import Counter
from typing import get_args

from toolchain.reports.last_run import LastRun
from toolchain.reports.text import Printer, printable
from toolchain.spec.result import Result, Verdict
from toolchain.spec.sizes import format_size

_MOST_ROWS_OF_SINGLE_CASES = 24
_VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_TALLY = {"pass": "passed", "fail": "failed", "error": "in error", "expected-failure": "failed as expected"}
_TALLY |= {"skipped": "skipped", "not-run": "not run"}


def print_summary(printer: Printer, run: LastRun, verbs: dict[int, str], unreached: int) -> None:
    """`verbs` gives, by the id of each result, the verb that produced it."""
    if len(run.results) > _MOST_ROWS_OF_SINGLE_CASES:
        _table_of_counts(printer, run.results)
    elif run.results:
        _table_of_cases(printer, run.results)
    elif run.actions:
        _table_of_stages(printer, run)
    _problems(printer, run.results, verbs)

    verdicts = Counter(result.verdict for result in run.results)
    outcomes = Counter(action.outcome for action in run.actions)
    tally = [printer.paint(f"{verdicts[one]} {_TALLY[one]}", one) for one in _VERDICTS if verdicts[one]]
    tally += [f"{unreached} not reached"] if unreached else []
    failed = f", {outcomes['failed']} failed" if outcomes["failed"] else ""
    actions = f"Actions: {outcomes['ran']} ran, {outcomes['cached']} cached{failed}, in {run.seconds:.2f} s."
    printer.line(f"\n{', '.join(tally)}. {actions}" if tally else f"\n{actions}")


def _table_of_cases(printer: Printer, results: list[Result]) -> None:
    rows = [
        (
            result.model,
            result.case or "",
            result.target or "",
            f"{result.verdict} ({cause})" if (cause := result.blame or result.stage) else result.verdict,
            result.ran_on or "",
            "" if result.delegates is None else str(result.delegates),
            f"{result.cycles:,}" if result.cycles else "",
            format_size(result.ram_bytes) if result.ram_bytes else "",
            format_size(result.flash_bytes) if result.flash_bytes else "",
            " ".join(name.split(".")[1] for name in result.cpu_ops),
        )
        for result in results
    ]
    heading = ("model", "case", "target", "verdict", "ran on", "delegates", "est. cycles", "RAM", "flash", "on the CPU")
    printer.table(heading, rows)


def _table_of_counts(printer: Printer, results: list[Result]) -> None:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.model, result.target or ""), []).append(result)
    rows = []
    for names, members in sorted(groups.items()):
        counts = Counter(member.verdict for member in members)
        ran_on = ", ".join(sorted({member.ran_on for member in members if member.ran_on}))
        rows.append((*names, *(str(counts[verdict] or "") for verdict in _VERDICTS), ran_on))
    printer.table(("model", "target", *_VERDICTS, "ran on"), rows)


def _table_of_stages(printer: Printer, run: LastRun) -> None:
    counts = Counter((action.stage, action.outcome) for action in run.actions)
    stages = dict.fromkeys(action.stage for action in run.actions)
    rows = [(stage, str(counts[stage, "ran"]), str(counts[stage, "cached"])) for stage in stages]
    printer.table(("stage", "ran", "cached"), rows)
    folders = {
        "_wrappers" if action.stage == "wrappers" else action.model for action in run.actions if action.stage != "list"
    }
    printer.line(f"\nFiles are in build/{f'{folders.pop()}/' if len(folders) == 1 else ''}")


def _problems(printer: Printer, results: list[Result], verbs: dict[int, str]) -> None:
    """Results with one cause, such as a missing driver or a case that does not export, are told once."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in results:
        if result.verdict in ("fail", "error", "not-run"):
            case = () if result.reason == "missing-tool" else (result.model, result.case)
            groups.setdefault((result.verdict, result.message, *case), []).append(result)
    for first, *others in groups.values():
        name = ":".join(filter(None, (first.model, first.case, first.target)))
        blame = f", blame {first.blame}" if first.blame else ""
        more = f" (and {len(others)} more with this cause)" if others else ""
        printer.line(f"\n{printer.paint(first.verdict.upper(), first.verdict)} {name}{blame}{more}")
        printer.line(f"  {printable(first.message)}")
        for fallback in first.fallbacks if first.blame == "placement" else ():
            if fallback.source:
                printer.line(f"  cpu:    {fallback.operator} at {printable(fallback.source)}")
        if first.log:
            printer.line(f"  log:    {first.log}")
        printer.line(f"  repeat: doit {verbs[id(first)]}:{name}")
