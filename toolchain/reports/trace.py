"""A run in Chrome's trace event format, for ui.perfetto.dev or chrome://tracing."""

from typing import Any

import msgspec
from msgspec import Struct

from toolchain.engine.graph.step import Outcome
from toolchain.engine.graph.task import Task

_HERE = "this machine"
_CRITICAL = "critical path"


class Entry(Struct, frozen=True):
    name: str
    stage: str
    outcome: str
    started: float
    seconds: float
    worker: str | None
    needs: list[str]
    needs_workspace: bool


class Trace:
    def __init__(self, origin: float, settled: list[tuple[Task, Outcome]]) -> None:
        self._entries = [
            Entry(
                name=task.name,
                stage=task.owner.stage,
                outcome=outcome.status,
                started=max(0.0, outcome.span.started - origin),
                seconds=outcome.span.seconds,
                worker=outcome.span.worker,
                needs=[need.name for need in task.needs],
                needs_workspace=task.step.rule.observed,
            )
            for task, outcome in settled
        ]

    def critical_path(self) -> list[Entry]:
        """The longest chain of steps that need each other: with any number of workers, the run takes this long."""
        longest: dict[str, tuple[float, list[Entry]]] = {}
        for entry in self._entries:
            before = (longest[name] for name in entry.needs if name in longest)
            seconds, path = max(before, key=lambda pair: pair[0], default=(0.0, []))
            longest[entry.name] = (seconds + entry.seconds, [*path, entry] if entry.seconds else path)
        return max(longest.values(), key=lambda pair: pair[0], default=(0.0, []))[1]

    def describe_critical_path(self) -> str:
        if not (path := self.critical_path()):
            return "Nothing ran, so there is no critical path."
        stages = ", ".join(f"{entry.stage} {entry.seconds:.2f}" for entry in path)
        return f"Critical path, to {path[-1].name}: {sum(entry.seconds for entry in path):.2f} s ({stages})."

    def encode(self) -> bytes:
        path = self.critical_path()
        critical = {entry.name for entry in path}
        processes = {_CRITICAL: 1, _HERE: 2}
        lanes: dict[int, list[float]] = {}
        events = [_event(entry, processes[_CRITICAL], 1, _CRITICAL) for entry in path]
        for entry in sorted(self._entries, key=lambda entry: entry.started):
            process = processes.setdefault(entry.worker or _HERE, len(processes) + 1)
            event = _event(entry, process, _lane(lanes.setdefault(process, []), entry), entry.stage)
            event["args"] |= {"outcome": entry.outcome, "needs": entry.needs, "needs_workspace": entry.needs_workspace}
            event["args"]["critical"] = entry.name in critical
            events.append(event)
        events += (
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for name, pid in processes.items()
        )
        facts = {"format": 1, "critical_path": [entry.name for entry in path]}
        return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms", "otherData": facts}) + b"\n"


def _event(entry: Entry, process: int, lane: int, category: str) -> dict[str, Any]:
    start, end = round(entry.started * 1e6), round((entry.started + entry.seconds) * 1e6)
    return {
        "ph": "X",
        "name": entry.name,
        "cat": category,
        "pid": process,
        "tid": lane,
        "ts": start,
        "dur": end - start,
        "args": {},
    }


def _lane(busy_until: list[float], entry: Entry) -> int:
    """Viewers take events that overlap in one lane for nested calls."""
    free = next((lane for lane, until in enumerate(busy_until) if until <= entry.started), len(busy_until))
    busy_until[free : free + 1] = [entry.started + entry.seconds]
    return free + 1
