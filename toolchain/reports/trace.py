"""A run in Chrome's trace event format, for ui.perfetto.dev or chrome://tracing."""

from typing import Any

import msgspec

from toolchain.engine.graph.step import Outcome
from toolchain.engine.graph.task import Task

_HERE = "this machine"
_CRITICAL = "critical path"


Settled = tuple[Task, Outcome]


def _critical_path(settled: list[Settled]) -> list[Settled]:
    """The longest chain of steps that need each other: with any number of workers, the run takes this long."""
    longest: dict[str, list[Settled]] = {}
    for task, outcome in settled:
        path = max((longest.get(need.name, []) for need in task.needs), key=_seconds, default=[])
        longest[task.name] = [*path, (task, outcome)] if outcome.span.seconds else path
    return max(longest.values(), key=_seconds, default=[])


def describe_critical_path(settled: list[Settled]) -> str:
    if not (path := _critical_path(settled)):
        return "Nothing ran, so there is no critical path."
    stages = ", ".join(f"{task.owner.stage} {outcome.span.seconds:.2f}" for task, outcome in path)
    return f"Critical path, to {path[-1][0].name}: {_seconds(path):.2f} s ({stages})."


def encode_trace(origin: float, settled: list[Settled]) -> bytes:
    path = _critical_path(settled)
    critical = [task.name for task, _ in path]
    processes = {_CRITICAL: 1, _HERE: 2}
    lanes: dict[int, list[int]] = {}
    events = [_event(origin, *step) | {"cat": _CRITICAL, "pid": processes[_CRITICAL], "tid": 1} for step in path]
    for task, outcome in sorted(settled, key=lambda step: step[1].span.started):
        event = _event(origin, task, outcome)
        process = processes.setdefault(outcome.span.worker or _HERE, len(processes) + 1)
        event |= {"cat": task.owner.stage, "pid": process, "tid": _lane(lanes.setdefault(process, []), event)}
        event["args"] = {
            "outcome": outcome.status,
            "needs": [need.name for need in task.needs],
            "needs_workspace": task.step.rule.observed,
            "critical": task.name in critical,
        }
        events.append(event)
    events += (
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for name, pid in processes.items()
    )
    facts = {"format": 1, "critical_path": critical}
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms", "otherData": facts}) + b"\n"


def _event(origin: float, task: Task, outcome: Outcome) -> dict[str, Any]:
    started = max(0.0, outcome.span.started - origin)
    start, end = round(started * 1e6), round((started + outcome.span.seconds) * 1e6)
    return {"ph": "X", "name": task.name, "ts": start, "dur": end - start, "args": {}}


def _seconds(path: list[Settled]) -> float:
    return sum(outcome.span.seconds for _, outcome in path)


def _lane(busy_until: list[int], event: dict[str, Any]) -> int:
    """Viewers take events that overlap in one lane for nested calls."""
    free = next((lane for lane, until in enumerate(busy_until) if until <= event["ts"]), len(busy_until))
    busy_until[free : free + 1] = [event["ts"] + event["dur"]]
    return free + 1
