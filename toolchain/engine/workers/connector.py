"""The client's end of a fork server: starts it when there is none, and exchanges one request for one reply."""

import os
import socket
import subprocess
import sys
import threading
import time

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.action import ActionError
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.observe.environment import visible_variables
from toolchain.engine.workers import sockets
from toolchain.engine.workers.failures import describe_timeout
from toolchain.engine.workers.protocol import FRESH, WARM, Image, OnProgress, Progress, Reply, Request

_START_UP_SECONDS = 300
# One thread each: actions run side by side, results do not vary with the machine, and a fork cannot deadlock.
_SERVER_VARIABLES = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_decode_message = msgspec.json.Decoder(Progress | Reply).decode


class Servers:
    """A connector for each image, made when it is first needed."""

    def __init__(self, packages: Packages, code: OwnCode, cache: str) -> None:
        self.keyed_at_ns = packages.opened_at_ns
        self.packages = packages
        self._code = code
        self._cache = cache
        self._connectors: dict[str, Connector] = {}
        self._lock = threading.Lock()

    def connector(self, image: Image) -> "Connector":
        with self._lock:
            if image.name not in self._connectors:
                version = sockets.version(image, self.packages, self._code)
                self._connectors[image.name] = Connector(image, version, self._cache)
            return self._connectors[image.name]


class Connector:
    def __init__(self, image: Image, version: str, cache: str) -> None:
        self._image = image
        self._cache = cache
        self._family = sockets.family(image)
        self._name = f"{self._family}-{version}"
        self._address = os.path.join(sockets.server_folder(), self._name)
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Begins loading the libraries, without waiting for them."""
        with self._starting:
            if self._name not in sockets.running(self._name):
                self._spawn()

    def exchange(self, request: Request, *, warm: bool, on_progress: OnProgress) -> Reply | None:
        """None when the server went away first, as it does when it retires or is killed."""
        with self._connect() as connection:
            # The child keeps the real limit; this one catches a child that is stopped, or a server that is stuck.
            connection.settimeout(request.timeout + _START_UP_SECONDS)
            try:
                connection.sendall((WARM if warm else FRESH) + msgspec.json.encode(request) + b"\n")
                with connection.makefile("rb") as lines:
                    while (line := lines.readline()).endswith(b"\n"):
                        if isinstance(message := _decode_message(line), Reply):
                            return message
                        on_progress(message)
            except TimeoutError:
                raise ActionError(describe_timeout(request.timeout)) from None
            except ConnectionError:
                pass
        return None

    def _connect(self) -> socket.socket:
        deadline = time.monotonic() + _START_UP_SECONDS
        while time.monotonic() < deadline:
            connection = socket.socket(socket.AF_UNIX)
            if connection.connect_ex(self._address + ".sock") == 0:
                return connection
            connection.close()
            self.start()
            time.sleep(0.01)
        raise ActionError(f"the fork server did not start within {_START_UP_SECONDS} s; see {self._address}.log")

    def _spawn(self) -> None:
        if self._process is not None:
            status = self._process.poll()
            if status is None:
                return
            if status > 0:  # It would fail in the same way again.
                log = files.read(self._address + ".log") or b""
                # Triton's bindings list their leaks as the interpreter exits, after the cause.
                cause = log.decode(errors="replace").partition("nanobind: leaked")[0].strip().rpartition("\n")[2]
                raise ActionError(f"the fork server could not start: {cause}", log=log)
        sockets.retire(self._family, keep=self._name)
        arguments = [self._address, msgspec.json.encode(self._image).decode(), self._cache]
        with open(self._address + ".log", "ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", sockets.SERVER_MODULE, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env=visible_variables() | _SERVER_VARIABLES | _anchored_python_path(),
                start_new_session=True,
            )


def _anchored_python_path() -> dict[str, str]:
    entries = os.environ.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, entries.split(os.pathsep)))} if entries else {}
