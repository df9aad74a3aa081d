"""Runs commands in a workspace with a cache and fork servers of its own, and measures them."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

REPOSITORY = Path(__file__).parents[1]
# Reading the memory of every process takes a tenth of a second, which the run would lose.
_SAMPLE_SECONDS = 5
_MARKER = "BENCHMARK_FOLDER"

Row = tuple[str, float, float]
"""A scenario, the peer's seconds and ours."""


@dataclass
class Measured:
    seconds: float
    peak_bytes: int
    output: str


class Bench:
    def __init__(self, folder: Path) -> None:
        self.space = folder / "space"
        (folder / "run").mkdir()
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("LOWERIT_")}
        self._environment |= {"LOWERIT_CACHE": str(folder / "cache"), "XDG_RUNTIME_DIR": str(folder / "run")}
        self._environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment[_MARKER] = str(folder)
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, *module_and_words: str, memory: bool = False, **variables: str) -> Measured:
        log, peak = self.space.parent / f"output-{threading.get_ident()}.txt", 0
        with log.open("w") as output:
            started = time.perf_counter()
            command = [sys.executable, "-P", "-m", *module_and_words]
            environment = self._environment | variables
            process = subprocess.Popen(command, cwd=self.space, env=environment, stdout=output, stderr=output)
            while memory and process.poll() is None:
                peak = max(peak, self._memory())
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_SAMPLE_SECONDS)
            process.wait()
            seconds = time.perf_counter() - started
            if memory:  # A server that started in the last second would be counted only by chance.
                peak = max(peak, self._memory())
        if process.returncode not in (0, 1, 2):
            sys.exit(log.read_text())
        return Measured(seconds, peak, log.read_text())

    def timed(self, selector: str, must_run: set[str], must_not_run: set[str] | None = None, **variables: str) -> float:
        """A figure counts only if the scenario is what it says: those stages ran, and those or any others did not."""
        seconds, ran = self.run("doit", selector, **variables).seconds, self.stages_run()
        if not must_run <= ran or (ran - must_run if must_not_run is None else ran & must_not_run):
            sys.exit(f"{selector} ran {sorted(ran)}, which is not the scenario")
        return seconds

    def last_run(self) -> dict[str, Any]:
        return dict(json.loads((self.space / "build/last-run.json").read_text()))

    def stages_run(self) -> set[str]:
        return {action["stage"] for action in self.last_run()["actions"] if action["outcome"] == "ran"}

    def _memory(self) -> int:
        """The PSS of every process that we caused, the detached fork servers included."""
        total = 0
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARKER) == self._environment[_MARKER]:
                    total += process.memory_full_info().pss
        return total


@contextlib.contextmanager
def temporary_bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Short enough to hold a socket.
        bench = Bench(Path(folder))
        try:
            yield bench
        finally:
            bench.run("doit", "shutdown")
