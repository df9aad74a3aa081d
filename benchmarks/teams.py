"""`doit test:u55` on this checkout's models: cold, from a shared cache on nginx, and on two Dask workers.

    .venv/bin/python -m benchmarks.teams

Everything is on loopback. Run it on an idle machine.
"""

import itertools
import json
import resource
import shutil
import statistics
import sys
from collections.abc import Iterator

from benchmarks.timing import REPOSITORY, Bench, temporary_bench
from scripts.services.dask import Dask
from scripts.services.nginx import Nginx
from toolchain.cli.init import write_workspace
from toolchain.reports.text import Printer

Row = tuple[str, str]

_SELECTOR = "test:u55"
_ONE_CHAIN = "test:div:rank1_rand:u55"
_REPEATS = 5


def main() -> None:
    with temporary_bench() as bench:
        _check_out(bench, "first")
        cold = bench.run("doit", _SELECTOR).seconds
        actions, programs = len(bench.last_run()["actions"]), _programs(bench)
        rows = [(f"cold build, {actions} actions", f"{cold:.1f} s")]
        rows += _shared_cache(bench, cold, actions, programs)
        rows += _cluster(bench, programs)
    Printer(sys.stdout).table(("scenario", "figure"), rows)


def _programs(bench: Bench) -> dict[str, bytes]:
    return {str(path.relative_to(bench.space)): path.read_bytes() for path in bench.space.glob("build/*/*/*/model.pte")}


def _check_out(bench: Bench, name: str) -> None:
    bench.space = bench.space.with_name(name)
    write_workspace(bench.space)
    shutil.rmtree(bench.space / "models")
    shutil.copytree(REPOSITORY / "models", bench.space / "models")


def _from_nothing(bench: Bench, name: str, programs: dict[str, bytes], **variables: str) -> float:
    _check_out(bench, name)
    seconds = bench.run("doit", _SELECTOR, LOWERIT_CACHE=f"{bench.space} cache", **variables).seconds
    if _programs(bench) != programs or bench.last_run()["warnings"]:
        sys.exit(f"{name} did not give the cold build's programs, or gave warnings")
    return seconds


def _shared_cache(bench: Bench, cold: float, actions: int, programs: dict[str, bytes]) -> Iterator[Row]:
    server = Nginx(bench.space.parent / "nginx")
    server.start()
    try:
        bench.run("doit", "shutdown")
        idle = statistics.median(bench.run("doit", _SELECTOR).seconds for _ in range(_REPEATS))
        upload = bench.run("doit", _SELECTOR, LOWERIT_REMOTE_CACHE=server.url).seconds
        times = []
        for repeat in range(_REPEATS):
            times.append(_from_nothing(bench, f"checkout {repeat}", programs, LOWERIT_REMOTE_CACHE=server.url))
            if bench.stages_run():
                sys.exit(f"the second checkout ran {bench.stages_run()}")
    finally:
        server.stop()
    fetch = statistics.median(times)
    yield "nothing changed", f"{idle:.2f} s"
    spread = f"{min(times):.2f} to {max(times):.2f}"
    yield "second checkout, empty local cache", f"{fetch:.2f} s ({spread}), {cold / fetch:.0f} times faster than cold"
    yield "fetching, for each action", f"{1000 * (fetch - idle) / actions:.1f} ms"
    yield "uploading, for each action", f"{1000 * (upload - idle) / actions:.1f} ms"


def _cluster(bench: Bench, programs: dict[str, bytes]) -> Iterator[Row]:
    dask = Dask()
    try:
        for name in ("one", "two"):
            dask.start_worker(name)
        seconds = _from_nothing(bench, "client", programs, LOWERIT_CLUSTER=dask.address)
        yield f"cold build, {_sent(bench)} actions on two workers", f"{seconds:.1f} s"
        few, many = (_cost_of_rerunning(bench, dask, selector) for selector in (_ONE_CHAIN, _SELECTOR))
        client, scheduler, actions = (more - less for less, more in zip(few, many, strict=True))
        yield "CPU time of doit, for each more action", f"{1000 * client / actions:.1f} ms"
        yield "CPU time of the scheduler, for each", f"{1000 * scheduler / actions:.1f} ms"
        yield "gap between two actions, local", f"{_gap(bench):.1f} ms"
        yield "gap between two actions, on the cluster", f"{_gap(bench, LOWERIT_CLUSTER=dask.address):.1f} ms"
    finally:
        dask.stop()


def _sent(bench: Bench) -> int:
    return sum(action["worker"] is not None for action in bench.last_run()["actions"])


def _cost_of_rerunning(bench: Bench, dask: Dask, selector: str) -> tuple[float, ...]:
    """Of the short stages, so that little of it is the cost of waiting."""

    def so_far() -> tuple[float, float]:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), dask.scheduler.cpu_seconds()

    bench.run(
        "doit", "forget", *(selector.replace("test", stage) for stage in ("_compile", "_pack", "_execute", "_check"))
    )
    before = so_far()
    bench.run("doit", _SELECTOR, LOWERIT_CLUSTER=dask.address)
    return *(after - earlier for earlier, after in zip(before, so_far(), strict=True)), _sent(bench)


def _gap(bench: Bench, **variables: str) -> float:
    """In one chain each action waits for the one before, so the time between them is all overhead."""
    gaps = []
    for _ in range(_REPEATS):
        bench.run("doit", _ONE_CHAIN, "-a", "--trace", **variables)
        events = json.loads((bench.space / "build/trace.json").read_text())["traceEvents"]
        chain = [event for event in events if event.get("cat") == "critical path"][2:]
        gaps += [(later["ts"] - earlier["ts"] - earlier["dur"]) / 1000 for earlier, later in itertools.pairwise(chain)]
    return float(statistics.median(gaps))


if __name__ == "__main__":
    main()
