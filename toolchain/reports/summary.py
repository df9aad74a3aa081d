"""The closing report: a table, then each problem with its cause, its log and the command that repeats it."""

from collections import Counter
from typing import get_args

from toolchain.reports.last_run import LastRun
from toolchain.reports.text import Printer
from toolchain.spec.result import Cost, Result, Verdict, place
from toolchain.spec.sizes import format_size

COST_HEADING = ("est. cycles", "est. NPU time", "RAM", "flash", "on the CPU")
MOST_ROWS_OF_SINGLE_CASES = 24
_MOST_FALLBACKS = 8
_MOST_OPERATORS_IN_A_CELL = 3
_MOST_NAMED_RESULTS = 3
_WITHOUT_A_PROBLEM = ("pass", "expected-failure")
_ALWAYS = ("ran", "cached")
_OUTCOMES = (*_ALWAYS, "fetched", "failed")
_VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_TALLY = {"pass": "passed", "fail": "failed", "error": "in error", "expected-failure": "failed as expected"}
_TALLY |= {"skipped": "skipped", "not-run": "not run"}


def print_summary(printer: Printer, run: LastRun, verbs: dict[str, str], unreached: int) -> None:
    """`verbs` gives, by the name of each result, the verb that produced it."""
    remarkable = [result for result in run.results if result.verdict in _WITHOUT_A_PROBLEM and not result.test]
    if len(run.results) > MOST_ROWS_OF_SINGLE_CASES:
        _table_of_counts(printer, run.results)
        _remarks_by_text(printer, remarkable)
    elif run.results:
        _table_of_cases(printer, run.results)
        _remarks(printer, remarkable)
    elif run.actions:
        _table_of_stages(printer, run)
    _problems(printer, run.results, verbs)

    counts = Counter(result.verdict for result in run.results)
    tally = [printer.paint(f"{counts[verdict]} {_TALLY[verdict]}", verdict) for verdict in _VERDICTS if counts[verdict]]
    tally += [f"{unreached} not reached"] if unreached else []
    printer.line(f"\n{', '.join(tally)}. {action_tally(run)}" if tally else f"\n{action_tally(run)}")


def action_tally(run: LastRun) -> str:
    outcomes = Counter[str](action.outcome for action in run.actions)
    counts = [f"{outcomes[kind]} {kind}" for kind in _OUTCOMES if outcomes[kind] or kind in _ALWAYS]
    return f"Actions: {', '.join(counts)}, in {run.seconds:.2f} s."


def cost_cells(cost: Cost | None, cpu_ops: list[str]) -> tuple[str, ...]:
    if cost is None:
        return ("",) * len(COST_HEADING)
    *figures, on_cpu = figure_cells(cost, cpu_ops)
    return *figures, on_cpu and f"{on_cpu} ({cost.cpu.multiply_adds:,} multiply-adds, {cost.cpu.elements:,} elements)"


def figure_cells(cost: Cost, cpu_ops: list[str]) -> tuple[str, ...]:
    return (
        f"{cost.cycles:,}" if cost.cycles else "",
        f"{_duration(cost.seconds)}{' + CPU' * bool(cpu_ops)}" if cost.seconds else "",
        format_size(cost.ram_bytes) if cost.ram_bytes else "",
        format_size(cost.flash_bytes) if cost.flash_bytes else "",
        " ".join(name.split(".")[1] for name in cpu_ops),
    )


def _table_of_cases(printer: Printer, results: list[Result]) -> None:
    rows = [
        (
            result.model,
            result.case or "",
            result.target or "",
            result.ending,
            result.ran_on or "",
            "" if result.delegates is None else str(result.delegates),
            "" if result.snr_db is None else f"{result.snr_db:.1f} dB",
            _top1(result.top1) if "executed" in result.top1 else "",
            "" if result.cpu_instructions is None else f"{result.cpu_instructions:,}",
            *cost_cells(result.cost, result.cpu_ops),
        )
        for result in results
    ]
    measured = ("vs float", "top-1 (float)", "CPU instructions")
    printer.table(("model", "case", "target", "verdict", "ran on", "delegates", *measured, *COST_HEADING), rows)


def _table_of_counts(printer: Printer, results: list[Result]) -> None:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.model, result.target or ""), []).append(result)
    rows = []
    for names, members in sorted(groups.items()):
        counts = Counter(member.verdict for member in members)
        ran_on = ", ".join(sorted({member.ran_on for member in members if member.ran_on}))
        rows.append((*names, *(str(counts[verdict] or "") for verdict in _VERDICTS), ran_on, *_worst(members)))
    printer.table(("model", "target", *_VERDICTS, "ran on", "vs float", *COST_HEADING), rows)
    if any(len(members) > 1 and any(member.cost for member in members) for members in groups.values()):
        printer.line("Each figure is the worst among the cases of its row.")


def _worst(results: list[Result]) -> tuple[str, ...]:
    snr_db = min((result.snr_db for result in results if result.snr_db is not None), default=None)
    cost = Cost.worst_of([result.cost for result in results if result.cost])
    operators = sorted({name for result in results for name in result.cpu_ops})
    *figures, on_cpu = figure_cells(cost, operators[:_MOST_OPERATORS_IN_A_CELL])
    more = len(operators) - _MOST_OPERATORS_IN_A_CELL
    return "" if snr_db is None else f"{snr_db:.1f} dB", *figures, f"{on_cpu} and {more} more" if more > 0 else on_cpu


def _table_of_stages(printer: Printer, run: LastRun) -> None:
    counts = Counter[tuple[str, str]]((action.stage, action.outcome) for action in run.actions)
    stages = dict.fromkeys(action.stage for action in run.actions)
    rows = [
        (stage, *(str(counts[stage, kind]) for kind in _ALWAYS), str(counts[stage, "fetched"] or ""))
        for stage in stages
    ]
    printer.table(("stage", *_ALWAYS, "fetched"), rows)
    folders = {
        "_wrappers" if action.stage == "wrappers" else action.model for action in run.actions if action.stage != "list"
    }
    printer.line(f"\nFiles are in build/{f'{folders.pop()}/' if len(folders) == 1 else ''}")


def _notes(result: Result) -> list[tuple[str, str]]:
    items = result.remarks
    fallbacks = {(fallback.source, fallback.operator): fallback for fallback in reversed(result.fallbacks)}
    for fallback in list(reversed(fallbacks.values()))[:_MOST_FALLBACKS]:
        reason = fallback.reason or "the partitioner gave no reason"
        items.append(("cpu", f"{fallback.operator}{place(fallback.module, fallback.source)}: {reason}"))
        items += [("fix", fallback.fix)] if fallback.fix else []
    if len(fallbacks) > _MOST_FALLBACKS:
        items.append(("cpu", f"{len(fallbacks) - _MOST_FALLBACKS} more are in {result.dir}/result.json"))
    return items


def _explanation(result: Result) -> list[tuple[str, str]]:
    items = [("what", result.problem or result.message)]
    if bad := result.first_bad_layer:
        items.append(("where", f"{bad.node} ({bad.operator}){place(bad.module, bad.source)}: {bad.figures}"))
    if (bad_pass := result.first_bad_pass) and bad_pass.figures:  # The message of a crash names its pass.
        items.append(("pass", bad_pass.describe()))
    items += [("to do", remedy) for remedy in result.remedies]
    return items + [("also", f"{check}: {problem}") for check, problem in result.other_failures.items()]


def _remarks(printer: Printer, results: list[Result]) -> None:
    """What a case that passed would still want its author to know."""
    groups: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
    for result in results:
        if items := _notes(result):
            groups.setdefault((f"{result.model}:{result.case}", tuple(items)), []).append(result.target or "")
    for (name, notes), targets in groups.items():
        printer.line(f"\n{name} on {', '.join(targets)}")
        for item in notes:
            printer.item(*item)


def _remarks_by_text(printer: Printer, results: list[Result]) -> None:
    """Prints each remark once, with the results that it is about."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        for remark in result.remarks:
            groups.setdefault(remark, []).append(result)
    for remark, members in groups.items():
        more = len(members) - _MOST_NAMED_RESULTS
        names = ", ".join(member.name for member in members[:_MOST_NAMED_RESULTS])
        printer.line(f"\n{names} and {more} more" if more > 0 else f"\n{names}")
        printer.item(*remark)


def _problems(printer: Printer, results: list[Result], verbs: dict[str, str]) -> None:
    """Results with one cause, such as a missing driver or a case that does not export, are printed once."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in results:
        if result.verdict in ("fail", "error", "not-run"):
            case = () if result.verdict == "not-run" else (result.model, result.case)
            groups.setdefault((result.verdict, result.message, *result.other_failures, *case), []).append(result)
    for first, *others in groups.values():
        name = first.name
        blame = f", blame {first.blame}" if first.blame else ""
        more = f" (and {len(others)} more with this cause)" if others else ""
        printer.line(f"\n{printer.paint(first.verdict.upper(), first.verdict)} {name}{blame}{more}")
        for item in (*_explanation(first), *_notes(first)):
            printer.item(*item)
        if first.log:
            printer.line(f"  log:    {first.log}")
        printer.line(f"  repeat: doit {verbs[name]}:{name}")


def _top1(shares: dict[str, float]) -> str:
    return f"{shares['executed']:g}%" + (f" ({shares['float']:g}%)" if "float" in shares else "")


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.3f} ms" if seconds >= 1e-6 else f"{seconds * 1000:.1g} ms"
