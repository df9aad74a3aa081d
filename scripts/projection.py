"""Replays a trace from `doit --trace` on more workers than there were. The result is a projection, not a measurement.

    .venv/bin/python -m scripts.projection build/trace.json --scale 10

Record the trace from an empty cache with the fork server running, or its start-up is multiplied too.
"""

import argparse
import heapq
import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from toolchain.reports.text import Printer


@dataclass(frozen=True)
class Work:
    seconds: float
    needs: tuple[int, ...]
    on_client: bool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="how many times more cases the real run has")
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 256])
    parser.add_argument("--client-cores", type=int, nargs="+", default=[2, 16], help="for list and export")
    parser.add_argument("--gap-ms", type=float, default=0, help="the latency of an action on the cluster")
    parser.add_argument("--dispatch-ms", type=float, default=0, help="the serial CPU time that each one costs")
    parser.add_argument("--start-up", type=float, default=0, help="seconds until a fork server is ready")
    options = parser.parse_args()
    work = scaled(options.trace, options.scale)
    total, own = sum(one.seconds for one in work), sum(one.seconds for one in work if one.on_client)
    print(f"{len(work):,} actions: {total / 3600:.2f} core-hours, of which {own / 3600:.2f} need the workspace.")
    rows = []
    for workers in options.workers:
        times = (
            replay(work, cores, workers, options.gap_ms / 1000, options.dispatch_ms / 1000)
            for cores in options.client_cores
        )
        # The client's fork server starts first, and a worker's only with its first action.
        rows.append((str(workers), *(f"{(seconds + 2 * options.start_up) / 60:.1f} min" for seconds in times)))
    Printer(sys.stdout).table(
        ("workers", *(f"projected, {cores} client cores" for cores in options.client_cores)), rows
    )


def scaled(trace: Path, scale: float) -> list[Work]:
    """Repeats the cases, but not the listing of their files."""
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if "needs" in event["args"]]
    events.sort(key=lambda event: event["cat"] != "list")
    lists = sum(event["cat"] == "list" for event in events)
    copies = max(1, round(scale))
    position = {event["name"]: index for index, event in enumerate(events)}
    work = []
    for copy in range(copies):
        for event in events[lists if copy else 0 :]:
            needs = (position[name] for name in event["args"]["needs"])
            shifted = tuple(index + copy * (len(events) - lists) * (index >= lists) for index in needs)
            stretch = 1 if event["cat"] == "list" else scale / copies
            work.append(Work(stretch * event["dur"] / 1e6, shifted, event["args"]["needs_workspace"]))
    return work


def replay(work: list[Work], client_cores: int, workers: int, gap: float, dispatch: float) -> float:
    """Each action goes, in the order in which they become ready, to the first free core of its kind."""
    free = {True: [0.0] * client_cores, False: [0.0] * workers}
    users, waiting = defaultdict(list), [len(one.needs) for one in work]
    for index, one in enumerate(work):
        for need in one.needs:
            users[need].append(index)
    ready_at, dispatcher, end = [0.0] * len(work), 0.0, 0.0
    ready = [(0.0, index) for index, count in enumerate(waiting) if count == 0]
    while ready:
        time, index = heapq.heappop(ready)
        one = work[index]
        if one.seconds and not one.on_client:
            dispatcher = max(dispatcher, time) + dispatch
            time = max(dispatcher, time + gap)
        if one.seconds:
            time = max(time, free[one.on_client][0]) + one.seconds
            heapq.heapreplace(free[one.on_client], time)
        end = max(end, time)
        for user in users[index]:
            ready_at[user], waiting[user] = max(ready_at[user], time), waiting[user] - 1
            if waiting[user] == 0:
                heapq.heappush(ready, (ready_at[user], user))
    return end


if __name__ == "__main__":
    main()
