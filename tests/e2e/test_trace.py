"""`--trace`."""

import json

from support.space import TWO_CASES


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
    space.doit("test:net:add:tosa-*")
    assert not (space / "build/trace.json").exists()
