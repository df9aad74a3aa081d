"""The fork server: imports the slow libraries once, then forks a child for each connection.

It never reads a request and never runs a user's code, so every child starts from the same clean state. For children
that do run a user's code, it notes the paths in their system calls.
It has one thread, because a fork copies only the calling thread and would leave the others' locks held.
"""

import contextlib
import fcntl
import gc
import importlib
import importlib.machinery
import os
import select
import signal
import socket
import sys
import time
from types import CodeType
from typing import NamedTuple, NoReturn

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages, is_installed
from toolchain.engine.cache.store import Store
from toolchain.engine.observe.supervisor import Supervisor
from toolchain.engine.workers import child, sockets
from toolchain.engine.workers.protocol import Image, Reply

_DEFAULT_IDLE_SECONDS = 900


def main(address: str, image: Image, cache: str) -> None:
    lock = _claim(address)
    if lock is None:
        return
    files.remove(address + ".sock")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address + ".sock")
    os.chmod(address + ".sock", 0o600)
    listener.listen(1024)  # Clients queue here while the libraries load.
    server = Server(address, listener, lock, image)
    signal.signal(signal.SIGTERM, lambda *_: server.abandon())
    try:
        _ignore_bytecode_of_editable_files()
        gc.disable()
        modules = {name: importlib.import_module(name) for name in image.modules}
        if image.warm_up:
            modules[image.warm_up].warm_up()
        # Frozen objects are never scanned, so children neither spend time on their pages nor copy them.
        gc.freeze()
        gc.set_threshold(100_000, 20, 100)
        gc.enable()
        memo = Store(cache).memo
        if not address.endswith(sockets.version(image, Packages(memo, image.watched), OwnCode(memo))):
            sys.exit("the toolchain changed during this run; run it again")
        server.serve(float(os.environ.get("LOWERIT_IDLE_SECONDS") or _DEFAULT_IDLE_SECONDS))
        files.remove(address + ".log")
    finally:
        server.stop_listening()


def _claim(address: str) -> int | None:
    lock = os.open(address + ".lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    if os.fstat(lock).st_nlink == 0:
        return None
    os.ftruncate(lock, 0)
    os.write(lock, str(os.getpid()).encode())
    return lock


def _ignore_bytecode_of_editable_files() -> None:
    """Python takes a .pyc for current after an edit that keeps the size within the same second."""
    loader = importlib.machinery.SourceFileLoader
    cached_code = loader.get_code

    def get_code(self: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
        if is_installed(self.path):
            return cached_code(self, name)
        return self.source_to_code(self.get_data(self.path), self.path)

    loader.get_code = get_code  # type: ignore[method-assign, assignment]


class _Child(NamedTuple):
    connection: socket.socket
    supervisor: Supervisor
    forked_at: float


class Server:
    def __init__(self, address: str, listener: socket.socket, lock: int, image: Image) -> None:
        self._address = address
        self._listener = listener
        self._lock = lock
        self._image = image
        self._listening = True
        self._retiring = False
        self._children: dict[int, _Child] = {}
        self._supervisors: dict[int, Supervisor] = {}
        """By each of their descriptors that is polled."""
        self._poll = select.poll()

    def serve(self, idle_seconds: float) -> None:
        wake_up, waker = socket.socketpair()
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_retiring", True))
        self._poll.register(wake_up, select.POLLIN)
        self._poll.register(self._listener, select.POLLIN)
        last_busy = time.monotonic()
        while self._listening or self._children:
            was_signalled = False
            for descriptor, events in self._poll.poll(1000 * min(idle_seconds, 60)):
                last_busy = time.monotonic()
                if descriptor == wake_up.fileno():
                    wake_up.recv(4096)
                    was_signalled = True
                elif descriptor == self._listener.fileno():
                    self._fork(wake_up, waker)
                elif descriptor in self._supervisors:
                    self._supervise(descriptor, events)
                else:
                    self._on_hang_up(descriptor)
            if was_signalled:
                self._reap()
            idle = not self._children and time.monotonic() - last_busy >= idle_seconds
            if self._listening and (self._retiring or idle):
                self._poll.unregister(self._listener)
                self.stop_listening()

    def stop_listening(self) -> None:
        if self._listening:
            self._listening = False
            files.remove(self._address + ".sock")
            files.remove(self._address + ".lock")
            self._listener.close()
            os.close(self._lock)

    def abandon(self) -> NoReturn:
        self.stop_listening()
        os._exit(0)

    def _fork(self, *private: socket.socket) -> None:
        connection, _ = self._listener.accept()
        ours, theirs = socket.socketpair()
        forked_at, pid = time.monotonic(), os.fork()
        if pid == 0:
            try:
                os.setsid()
                signal.set_wakeup_fd(-1)
                for number in (signal.SIGCHLD, signal.SIGTERM):
                    signal.signal(number, signal.SIG_DFL)
                for inherited in (self._listener, ours, *private):
                    inherited.close()
                for other in self._children.values():
                    other.connection.close()
                    other.supervisor.close()
                os.close(self._lock)
                child.serve(connection, self._image, theirs)
            finally:
                os._exit(1)
        theirs.close()
        self._children[pid] = _Child(connection, Supervisor(pid, ours), forked_at)
        self._poll.register(connection, select.POLLHUP)
        self._watch(ours.fileno(), self._children[pid].supervisor)

    def _watch(self, descriptor: int, supervisor: Supervisor) -> None:
        self._supervisors[descriptor] = supervisor
        self._poll.register(descriptor, select.POLLIN)

    def _forget(self, descriptor: int | None) -> None:
        if descriptor is not None:
            self._supervisors.pop(descriptor, None)
            with contextlib.suppress(KeyError):
                self._poll.unregister(descriptor)

    def _supervise(self, descriptor: int, events: int) -> None:
        supervisor = self._supervisors[descriptor]
        if not events & select.POLLIN:
            self._forget(descriptor)
        elif descriptor == supervisor.listener:
            supervisor.on_notification()
        else:
            try:
                supervisor.on_message()
            except OSError:
                self._forget(descriptor)
            if supervisor.listener is not None:
                self._watch(supervisor.listener, supervisor)

    def _on_hang_up(self, descriptor: int) -> None:
        """The client has its answer, gave up or died; either way nobody wants more from this child."""
        self._forget(descriptor)
        for pid, one in self._children.items():
            if one.connection.fileno() == descriptor:
                _kill_group(pid)
                os.kill(pid, signal.SIGKILL)

    def _reap(self) -> None:
        for pid in list(self._children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                _kill_group(pid)
                connection, supervisor, forked_at = self._children.pop(pid)
                for descriptor in (connection.fileno(), supervisor.channel.fileno(), supervisor.listener):
                    self._forget(descriptor)
                supervisor.close()
                with connection, contextlib.suppress(OSError):
                    reply = Reply(exit_code=os.waitstatus_to_exitcode(status), seconds=time.monotonic() - forked_at)
                    connection.send(msgspec.json.encode(reply) + b"\n", socket.MSG_DONTWAIT)


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], msgspec.json.decode(sys.argv[2], type=Image), sys.argv[3])
    os._exit(0)  # Tearing down the libraries takes a second and achieves nothing.
