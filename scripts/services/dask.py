"""A Dask scheduler, and workers that each have a folder, a cache and fork servers of their own."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from scripts.services.processes import Service, free_port, is_listening


class Dask:
    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(dir="/tmp")  # Short enough to hold a socket.
        self.folder, port = Path(self._temporary.name), free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.workers: dict[str, Service] = {}
        options = ["--port", str(port), "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self._start("scheduler", ["scheduler", *options], {})
        self.scheduler.wait_until(lambda: is_listening(port))

    def start_worker(self, name: str, **variables: str) -> None:
        options = [
            "--name",
            name,
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        worker = self.workers[name] = self._start(name, ["worker", self.address, *options], variables)
        worker.wait_until(lambda: "Registered to" in worker.log.read_text())

    def actions(self, name: str) -> list[psutil.Process]:
        """The children of a worker's fork servers."""
        found = []
        for lock in (self.folder / name).glob("lowerit-*/*.lock"):
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                found += psutil.Process(int(lock.read_text())).children()
        return found

    def stop(self) -> None:
        for service in (*self.workers.values(), self.scheduler):
            service.kill()
        for name in self.workers:
            command = [sys.executable, "-P", "-m", "doit", "shutdown"]
            subprocess.run(command, cwd=self.folder, env=self._environment(name), check=True, capture_output=True)
        self._temporary.cleanup()

    def _start(self, name: str, words: list[str], variables: dict[str, str]) -> Service:
        home = self.folder / name
        home.mkdir(exist_ok=True)
        (home / "log").write_text("")
        command = [sys.executable, "-P", "-m", "dask", *words, "--host", "127.0.0.1"]
        return Service(command, home / "log", cwd=home, env=self._environment(name) | variables)

    def _environment(self, name: str) -> dict[str, str]:
        home = str(self.folder / name)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("LOWERIT_")}
        return inherited | {"LOWERIT_CACHE": f"{home}/cache", "XDG_RUNTIME_DIR": home, "DASK_TEMPORARY_DIRECTORY": home}
