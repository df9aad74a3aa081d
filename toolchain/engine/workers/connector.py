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
from toolchain.engine.cache.digests import digest_lines
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.observe.environment import visible_variables
from toolchain.engine.observe.probes import describe_question
from toolchain.engine.workers import sockets
from toolchain.engine.workers.failures import describe_timeout
from toolchain.engine.workers.protocol import FRESH, WARM, Image, OnProgress, Progress, Reply, Request

_START_UP_SECONDS = 300
_MOST_REPLACEMENTS = 3
_decode_message = msgspec.json.Decoder(Progress | Reply).decode


class Servers:
    """A connector for each image, made when it is first needed."""

    def __init__(self, packages: Packages, code: OwnCode, cache: str) -> None:
        self.keyed_at_ns = packages.opened_at_ns
        self.build = os.urandom(8).hex()
        self.packages = packages
        self._code = code
        self.cache = cache
        self._connectors: dict[str, Connector] = {}
        self._lock = threading.Lock()

    def connector(self, image: Image) -> "Connector":
        with self._lock:
            if image.name not in self._connectors:
                version = sockets.version(image, self.packages, self._code)
                self._connectors[image.name] = Connector(image, version, self.cache)
            return self._connectors[image.name]


class Connector:
    def __init__(self, image: Image, version: str, cache: str) -> None:
        self._image = image
        self._cache = cache
        self._folder = sockets.server_folder()
        self._family = sockets.family(image)
        self._stem = f"{self._family}-{version}"
        self._name = min(sockets.running(self._stem), default=self._stem)
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self.fit_server: str | None = None

    @property
    def _address(self) -> str:
        return os.path.join(self._folder, self._name)

    def exchange(self, request: Request, *, warm: bool, on_progress: OnProgress) -> Reply | None:
        """None when the server went away first, as it does when it retires or is killed."""
        for _ in range(1 + _MOST_REPLACEMENTS):
            name, reply = self._name, self._exchange(request, warm, on_progress)
            # The worker has gone, and its server may not be at fault.
            if reply and reply.outdated and warm and not reply.is_reloading:
                reply = self._exchange(request, False, on_progress)
            if reply is None or not reply.outdated:
                self.fit_server = reply.fit_server if reply else None
                return reply
            changed = describe_question(reply.outdated[0])
            if not reply.is_reloading:
                self._replace(name)
        raise ActionError(f"{changed} keeps changing while the tools load")

    def _replace(self, outdated: str) -> None:
        """The new server gets another address, so a build for which the old one was right can start that again."""
        with self._starting:
            if self._name == outdated:
                self._name, self._process = f"{self._stem}-{digest_lines([outdated])[:4]}", None
                sockets.retire(outdated, keep=f"{outdated}-")

    def _exchange(self, request: Request, warm: bool, on_progress: OnProgress) -> Reply | None:
        with self._connect() as connection:
            # The child keeps the real limit; this one catches a child that is stopped, or a server that is stuck.
            connection.settimeout(None if request.debugging else request.timeout + _START_UP_SECONDS)
            try:
                connection.sendall(WARM if warm else FRESH)
                socket.send_fds(connection, [b" "], [0, 1, 2] if request.debugging else [])
                connection.sendall(msgspec.json.encode(request) + b"\n")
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
            with self._starting:
                if self._name not in sockets.running(self._name):
                    self._spawn()
            time.sleep(0.01)
        raise ActionError(f"the fork server did not start within {_START_UP_SECONDS} s; see {self._address}.log")

    def _spawn(self) -> None:
        """Begins loading the libraries, without waiting for them."""
        if self._process is not None:
            status = self._process.poll()
            if status is None:
                return
            if status > 0:  # It would fail in the same way again.
                log = files.read(self._address + ".log") or b""
                # Triton's bindings list their leaks as the interpreter exits, after the cause.
                cause = log.decode(errors="replace").partition("nanobind: leaked")[0].strip().rpartition("\n")[2]
                raise ActionError(f"the fork server could not start: {cause}", log=log)
        sockets.retire(self._family, keep=self._stem)
        arguments = [self._address, msgspec.json.encode(self._image).decode(), self._cache]
        with open(self._address + ".log", "ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", sockets.SERVER_MODULE, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env=visible_variables() | sockets.SERVER_VARIABLES | _anchored_python_path(),
                start_new_session=True,
            )


def _anchored_python_path() -> dict[str, str]:
    entries = os.environ.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, entries.split(os.pathsep)))} if entries else {}
