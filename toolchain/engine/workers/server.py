"""The fork server: imports the slow libraries once, and then gives each connection to a child.

It is two processes. The first holds what people seldom edit, such as torch, and forks the second, which imports the
rest and serves. After an edit to the rest, only the second is replaced, and clients wait in the socket's queue.
Neither reads a request or runs a user's code, so every child starts from the same clean state. For children that do
run a user's code, the second notes the paths in their system calls.
Each has one thread, because a fork copies only the calling thread and would leave the others' locks held.
"""

import contextlib
import faulthandler
import fcntl
import gc
import importlib
import importlib.machinery
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterable
from typing import NoReturn

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.observe.tool_use import ToolUse
from toolchain.engine.workers import sockets
from toolchain.engine.workers.broken_imports import BrokenImports
from toolchain.engine.workers.child import Loaded
from toolchain.engine.workers.dispatcher import RELOAD, STOPPED, Dispatcher
from toolchain.engine.workers.huge_pages import collapsing_meanwhile
from toolchain.engine.workers.protocol import Image

_DEFAULT_IDLE_SECONDS = 900
_WARM_UP_SECONDS = 60
_WARMING_UP, _WARM = b"w", b"W"


def main(address: str, image: Image, cache: str) -> int:
    lock = _claim(address)
    if lock is None:
        return 0
    files.remove(address + ".sock")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address + ".sock")
    os.chmod(address + ".sock", 0o600)
    listener.listen(1024)  # Clients queue here while the libraries load.
    server = Dispatcher(address, listener, lock)
    signal.signal(signal.SIGTERM, lambda *_: server.abandon())
    gc.disable()
    loading = _Loading(address, image, cache)
    loading.load_base()
    may_warm_up = True
    while True:
        ours, theirs = socket.socketpair()
        if (pid := os.fork()) == 0:
            ours.close()
            _serve(server, loading, theirs, lock, may_warm_up)
        theirs.close()
        with ours:
            news = b""
            while (more := ours.recv(1)) and (news := more) not in (RELOAD, STOPPED):
                pass
        if news == STOPPED:
            files.remove(address + ".log")
            return 0
        if news not in (RELOAD, _WARMING_UP):
            server.stop_listening()
            return max(0, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))  # After a kill, a new one may start.
        # Whatever ended the warm-up will show in the actions that meet it, with their logs.
        may_warm_up = news == RELOAD
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _serve(server: Dispatcher, loading: "_Loading", base: socket.socket, lock: int, may_warm_up: bool) -> NoReturn:
    status = 1
    try:
        _sign(lock)
        server.report_to(base)
        loaded = loading.load_rest(base, may_warm_up)
        # Frozen objects are never scanned, so children neither spend time on their pages nor copy them.
        gc.freeze()
        gc.set_threshold(1_000_000, 20, 100)
        gc.enable()
        if loading.is_toolchain_unchanged():
            server.serve(loaded, float(os.environ.get("LOWERIT_IDLE_SECONDS") or _DEFAULT_IDLE_SECONDS))
            status = 0
        else:
            print("the toolchain changed during this run; run it again", file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # Tearing down the libraries takes a second and achieves nothing.


class _Loading:
    def __init__(self, address: str, image: Image, cache: str) -> None:
        self._address, self._image, self._memo = address, image, Store(cache).memo
        packages = Packages(self._memo, image.watched)
        self._tools = ToolUse(packages, image.packages, sockets.SERVER_VARIABLES, image.by_function)
        self._broken = BrokenImports()

    def load_base(self) -> None:
        if base := self._image.base:
            self._import([base])
        self._tools.keep_as_base(may_reload=not self._broken.errors)

    def load_rest(self, base: socket.socket, may_warm_up: bool) -> Loaded:
        image, tools, started_ns = self._image, self._tools, time.time_ns()
        self._import(image.modules)
        if image.warm_up and may_warm_up and not self._broken.errors:
            base.sendall(_WARMING_UP)
            signal.alarm(_WARM_UP_SECONDS)
            faulthandler.enable()
            with tools.noting(image.warm_up), collapsing_meanwhile():
                sys.modules[image.warm_up].warm_up()
            signal.alarm(0)
            base.sendall(_WARM)
            tools.settle(self._memo, started_ns)
            tools.end_action()
        for name in image.modules:
            tools.questions_of(name)  # Or each fresh child would work it out again.
        broken_at_ns = started_ns if self._broken.errors else None
        return Loaded(image, tools, os.urandom(8).hex(), tools.count_of_questions, broken_at_ns)

    def is_toolchain_unchanged(self) -> bool:
        packages = Packages(self._memo, self._image.watched)
        self._tools.packages.wheels = packages.wheels  # Children then use the very index that is in our version.
        return sockets.version(self._image, packages, OwnCode(self._memo)) in os.path.basename(self._address)

    def _import(self, modules: Iterable[str]) -> None:
        started_ns = time.time_ns()
        for name in modules:
            with self._tools.noting(name):
                try:
                    module = importlib.import_module(name)
                    if name == self._image.base:
                        module.warm_up()
                except (Exception, SystemExit) as error:
                    self._broken.add(name, error)
        self._tools.settle(self._memo, started_ns)
        self._tools.end_action()


def _claim(address: str) -> int | None:
    lock = os.open(address + ".lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    if os.fstat(lock).st_nlink == 0:
        return None
    os.ftruncate(lock, 0)
    _sign(lock)
    return lock


def _sign(lock: int) -> None:
    """Clients signal the process that the lock names. The width is fixed, so that one write replaces another."""
    os.pwrite(lock, f"{os.getpid():10}".encode(), 0)


if __name__ == "__main__":
    # CPython keeps frames in chunks of 16 KiB, and maps and unmaps one whenever a call crosses the end of the last.
    # A hot loop at such an end costs seconds. One large frame gets a chunk of 2 MiB, half of it left for all above it.
    main.__code__ = main.__code__.replace(co_stacksize=1 << 17)
    os._exit(main(sys.argv[1], msgspec.json.decode(sys.argv[2], type=Image), sys.argv[3]))
