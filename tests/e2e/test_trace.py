"""`--trace`, and projections from it."""

import json

import pytest
from support.space import TWO_CASES

from scripts.projection import Work, replay, scaled


def test_the_trace_holds_every_action_and_the_critical_path(space):
    space.model(TWO_CASES)
    run = space.doit("test:net:add:tosa-*", "--trace")
    trace = json.loads((space / "build/trace.json").read_text())
    events = {event["name"]: event for event in trace["traceEvents"] if "outcome" in event["args"]}
    assert len(events) == len(run.report["actions"])

    def end(event):
        return event["ts"] + event["dur"]

    def longest(name):
        return events[name]["dur"] + max(map(longest, events[name]["args"]["needs"]), default=0)

    for event in events.values():
        assert all(end(events[need]) <= event["ts"] for need in event["args"]["needs"])
        lane = [other for other in events.values() if other is not event and other["tid"] == event["tid"]]
        assert all(end(other) <= event["ts"] or end(event) <= other["ts"] for other in lane)
    path = trace["otherData"]["critical_path"]
    assert (path[0], path[-1].split(":")[0]) == ("list:net", "check")
    assert sum(events[name]["dur"] for name in path) == max(map(longest, events))
    assert f"Critical path, to {path[-1]}" in run.output
    alone = replay(scaled(space / "build/trace.json", 1), 99, 99, 0, 0)
    assert alone == pytest.approx(max(map(longest, events)) / 1e6)
    tripled = scaled(space / "build/trace.json", 3)
    assert len(tripled) == 3 * len(events) - 2 and replay(tripled, 99, 99, 0, 0) == pytest.approx(alone)
    space.doit("test:net:add:tosa-*")
    assert not (space / "build/trace.json").exists()


@pytest.mark.parametrize(
    ("cores", "workers", "gap", "dispatch", "seconds"),
    [(1, 1, 0, 0, 41), (1, 99, 0, 0, 14), (4, 2, 0, 0, 21), (4, 4, 0.5, 0, 11.5), (4, 4, 0, 3, 23)],
)
def test_a_projection_is_bound_by_the_client_the_workers_or_the_dispatcher(cores, workers, gap, dispatch, seconds):
    work = [*(Work(1, (), True) for _ in range(4)), *(Work(10, (export,), False) for export in range(4))]
    assert replay(work, cores, workers, gap, dispatch) == seconds
