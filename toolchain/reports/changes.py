"""How results differ from a baseline's, and which differences are regressions."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from toolchain.config.baseline import Entry
from toolchain.config.settings import Thresholds

Kind = Literal["regression", "improvement", "change"]

_RANKS = {"pass": 0, "expected-failure": 1, "skipped": 2, "not-run": 2, "fail": 3, "error": 4}
# Rounding alone moves figures above this by many decibels, and from one processor to the next.
_AS_GOOD_AS_EXACT_DB = 80.0


class Change(Struct, frozen=True):
    result: str
    what: str
    before: str
    after: str
    kind: Kind


def compare(before: dict[str, Entry], after: dict[str, Entry], limits: Thresholds) -> list[Change]:
    """The regressions first."""
    changes = []
    for name in sorted(before.keys() | after.keys()):
        changes += [Change(name, *change) for change in _differences(before.get(name), after.get(name), limits)]
    return sorted(changes, key=lambda change: ("regression", "improvement", "change").index(change.kind))


def _differences(old: Entry | None, new: Entry | None, limits: Thresholds) -> Iterator[tuple[str, str, str, Kind]]:
    if old is None or new is None:
        # What is no longer tested must not read as unchanged.
        is_bad = new is None or new.verdict in ("fail", "error")
        yield "verdict", _ending(old), _ending(new), "regression" if is_bad else "change"
        return
    if _ending(old) != _ending(new):
        # At an equal rank it fails in another way, or has stopped running for another reason.
        is_worse = _RANKS[new.verdict] >= _RANKS[old.verdict]
        if new.verdict == old.verdict == "fail" and {new.blame, *new.other_failures} < {old.blame, *old.other_failures}:
            is_worse = False
        milder: Kind = "improvement" if new.verdict == "pass" else "change"
        yield "verdict", _ending(old), _ending(new), "regression" if is_worse else milder
    if old.delegates is None or new.delegates is None:
        return
    gained, lost = set(new.cpu_ops) - set(old.cpu_ops), set(old.cpu_ops) - set(new.cpu_ops)
    if gained or lost:
        yield "on the CPU", _operators(old), _operators(new), "regression" if gained else "improvement"
    if old.delegates != new.delegates:
        # More delegates are more crossings to the CPU, unless they took an operator off it.
        is_worse = new.delegates == 0 or (0 < old.delegates < new.delegates and not lost)
        yield "delegates", str(old.delegates), str(new.delegates), "regression" if is_worse else "change"
    if "not-run" not in (old.verdict, new.verdict):
        yield from _accuracy(old, new, limits)
    if old.non_finite != new.non_finite:
        yield "not finite", f"{old.non_finite:,}", f"{new.non_finite:,}", _kind(new.non_finite - old.non_finite, 0)
    if old.cpu_instructions is not None and new.cpu_instructions is None:
        yield "CPU instructions", f"{old.cpu_instructions:,}", "not measured", "regression"
    changed = new.cost.changes_from(old.cost)
    for name, what, percent in (
        ("cycles", "cycles", limits.cycles_percent),
        ("ram", "RAM", limits.ram_percent),
        ("flash", "flash", limits.flash_percent),
        ("cpu_instructions", "CPU instructions", limits.cycles_percent),
        ("method_pool", "method pool", limits.ram_percent),
        ("temp_pool", "temp pool", limits.ram_percent),
    ):
        if name in changed:
            was, now = changed[name]
            share = f" ({(now - was) / was:+.1%})" if was else ""
            yield what, f"{was:,}", f"{now:,}{share}", _kind(100 * (now - was), was * percent)


def _accuracy(old: Entry, new: Entry, limits: Thresholds) -> Iterator[tuple[str, str, str, Kind]]:
    figures = (old.snr_db, new.snr_db)
    was, now = (_AS_GOOD_AS_EXACT_DB if snr_db is None else min(snr_db, _AS_GOOD_AS_EXACT_DB) for snr_db in figures)
    if was != now:
        before, after = ("exact" if snr_db is None else f"{snr_db:.1f} dB" for snr_db in figures)
        yield "vs float", before, after, _kind(round(was - now, 1), limits.snr_db)
    if old.top1 is not None and old.top1 != new.top1:
        if new.top1 is None:
            yield "top-1", f"{old.top1:g}%", "not measured", "regression"
        else:
            yield "top-1", f"{old.top1:g}%", f"{new.top1:g}%", _kind(round(old.top1 - new.top1, 2), limits.top1_points)
    if old.metric is not None and old.metric != new.metric:
        if new.metric is None:
            yield "metric", f"{old.metric:g}", "not measured", "regression"
        else:
            yield "metric", f"{old.metric:g}", f"{new.metric:g}", _kind(old.metric - new.metric, new.max_metric_drop)


def _kind(worse_by: float, limit: float) -> Kind:
    return "regression" if worse_by > limit else "improvement" if -worse_by > limit else "change"


def _ending(entry: Entry | None) -> str:
    if entry is None:
        return "absent"
    causes = ", ".join(filter(None, (entry.blame or entry.stage, *entry.other_failures)))
    return f"{entry.verdict} ({causes})" if causes else entry.verdict


def _operators(entry: Entry) -> str:
    return " ".join(entry.cpu_ops) or "none"
