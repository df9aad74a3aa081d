"""The fork server's loop: it gives each connection to a fresh child or an idle worker, and watches over them."""

import contextlib
import functools
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import msgspec

from toolchain.engine import files
from toolchain.engine.observe.supervisor import Supervisor
from toolchain.engine.workers import child
from toolchain.engine.workers.protocol import IDLE, WARM, Reply
from toolchain.engine.workers.written_pages import WrittenPages

_WORKER_IDLE_SECONDS = 300
# An edit takes one fresh child to list and one to export.
_SPARES, _QUIET_SECONDS = 2, 0.045
RELOAD, STOPPED = b"r", b"s"
"""What the process that forked us is told when we stop listening: whether another must take our place."""


@dataclass
class _Child:
    pid: int
    channel: socket.socket
    since: float
    """When it was given its connection, or became idle."""
    connection: socket.socket | None = None
    """A spare child or an idle worker has none."""
    supervisor: Supervisor | None = None
    """A warm worker has no supervisor, since it runs no user's code."""


class Dispatcher:
    def __init__(self, address: str, listener: socket.socket, lock: int) -> None:
        self._address = address
        self._listener = listener
        self._lock = lock
        self._listening = True
        self._retiring = self._reloading = False
        self._base: socket.socket | None = None
        self._children: dict[int, _Child] = {}
        self._idle: list[_Child] = []
        self._spares: list[_Child] = []
        """Children that have run nothing yet, and so are as fresh as a new one."""
        self._spares_due = 0
        self._sockets: set[socket.socket] = {listener}
        """The sockets that no child may inherit, besides the other children's."""
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._poll = select.poll()

    def report_to(self, base: socket.socket) -> None:
        self._base = base
        self._sockets.add(base)

    def serve(self, loaded: child.Loaded, idle_seconds: float) -> None:
        self._loaded, self._pages = loaded, WrittenPages()
        wake_up, waker = socket.socketpair()
        self._sockets |= {wake_up, waker}
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_retiring", True))
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_reloading", True))
        self._watch(wake_up.fileno(), lambda _: self._on_signal(wake_up))
        self._watch(self._listener.fileno(), self._on_client)
        last_busy = time.monotonic()
        while self._listening or self._children:
            # A handler may close a descriptor, whose number another may then take.
            wants_a_spare = self._wants_a_spare()
            polled = self._poll.poll(1000 * (_QUIET_SECONDS if wants_a_spare else min(idle_seconds, 60)))
            if wants_a_spare and not polled:
                self._spares_due -= 1
                self._spares.append(self._fork(is_spare=True))
            ready = [(descriptor, self._handlers[descriptor], events) for descriptor, events in polled]
            for descriptor, handler, events in ready:
                if self._handlers.get(descriptor) is handler:
                    handler(events)
                last_busy = time.monotonic()
            is_idle = not self._count_busy() and time.monotonic() - last_busy >= idle_seconds
            if self._listening and (self._retiring or is_idle or self._reloading):
                self._forget(self._listener.fileno())
                self.stop_listening(for_good=self._retiring or not self._reloading)
            for waiting in (self._idle, self._spares):
                while waiting and (not self._listening or time.monotonic() - waiting[0].since > _WORKER_IDLE_SECONDS):
                    _kill(waiting.pop(0).pid)

    def stop_listening(self, *, for_good: bool = True) -> None:
        if self._listening:
            self._listening = False
            if for_good:
                files.remove(self._address + ".sock")
                files.remove(self._address + ".lock")
            self._listener.close()
            os.close(self._lock)
            if self._base:
                with contextlib.suppress(OSError):  # It was killed, and the next client starts a new server.
                    self._base.sendall(STOPPED if for_good else RELOAD)

    def abandon(self) -> NoReturn:
        self.stop_listening()
        os._exit(0)

    def _count_busy(self) -> int:
        return sum(process.connection is not None for process in self._children.values())

    def _wants_a_spare(self) -> bool:
        """Only a server that warms up is large enough for forks to be slow."""
        is_due = self._spares_due and len(self._spares) < _SPARES and self._listening and self._loaded.image.warm_up
        return bool(is_due) and not self._count_busy()

    def _watch(self, descriptor: int, handler: Callable[[int], None], events: int = select.POLLIN) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, events)

    def _forget(self, descriptor: int | None) -> None:
        if descriptor is not None and self._handlers.pop(descriptor, None) is not None:
            self._poll.unregister(descriptor)

    def _on_client(self, events: int) -> None:
        if self._reloading:  # The client waits for the process that replaces us.
            return
        connection, _ = self._listener.accept()
        self._sockets.add(connection)
        self._watch(connection.fileno(), lambda _: self._dispatch(connection))

    def _dispatch(self, connection: socket.socket) -> None:
        self._forget(connection.fileno())
        self._sockets.remove(connection)
        try:
            kind = connection.recv(1)
        except OSError:
            kind = b""
        if not kind or not self._listening:  # The client tries again with the server that replaces us.
            connection.close()
            return
        process = self._take_child(kind, connection)
        process.connection, process.since = connection, time.monotonic()
        process.supervisor = None if kind == WARM else Supervisor(process.pid, process.channel)
        self._watch(connection.fileno(), lambda _: self._on_hang_up(process), select.POLLHUP)

    def _take_child(self, kind: bytes, connection: socket.socket) -> _Child:
        """The worker that was busy last comes first, so that those which are not needed grow old and are retired."""
        while kind == WARM and self._idle:
            if _hand_over(kind, connection, worker := self._idle.pop()):
                return worker
        self._spares_due = _SPARES
        while self._spares:
            if _hand_over(kind, connection, spare := self._spares.pop(0)):
                return spare
        _hand_over(kind, connection, process := self._fork(connection))  # If it has died, the client is told how.
        return process

    def _fork(self, *unwanted: socket.socket, is_spare: bool = False) -> _Child:
        ours, theirs = socket.socketpair()
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                signal.set_wakeup_fd(-1)
                for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
                    signal.signal(number, signal.SIG_DFL)
                for inherited in (ours, *unwanted, *self._sockets):
                    inherited.close()
                for other in self._children.values():
                    _close(other)
                os.close(self._lock)
                child.serve(self._loaded, theirs, self._pages, is_spare=is_spare)
            finally:
                os._exit(1)
        theirs.close()
        process = self._children[pid] = _Child(pid, ours, time.monotonic())
        self._watch(ours.fileno(), lambda _: self._on_message(process))
        return process

    def _on_message(self, process: _Child) -> None:
        try:
            if process.supervisor:
                process.supervisor.on_message()
            elif process.channel.recv(1, socket.MSG_DONTWAIT) == IDLE:
                self._set_idle(process)
            else:
                raise ConnectionError
        except BlockingIOError:
            return
        except OSError:
            self._forget(process.channel.fileno())
        supervisor = process.supervisor
        if supervisor and supervisor.listener is not None and supervisor.listener not in self._handlers:
            self._watch(supervisor.listener, functools.partial(self._on_system_call, supervisor))

    def _set_idle(self, worker: _Child) -> None:
        if worker.connection:
            self._forget(worker.connection.fileno())
            worker.connection.close()
            worker.connection, worker.since = None, time.monotonic()
            self._idle.append(worker)

    def _on_system_call(self, supervisor: Supervisor, events: int) -> None:
        if events & select.POLLIN:
            supervisor.on_notification()
        else:
            self._forget(supervisor.listener)

    def _on_hang_up(self, process: _Child) -> None:
        """The client has its answer, gave up or died. Only a worker that has said that it is idle lives on."""
        if process.supervisor is None:
            self._on_message(process)
        if process.connection:
            self._forget(process.connection.fileno())
            _kill(process.pid)

    def _on_signal(self, wake_up: socket.socket) -> None:
        wake_up.recv(4096)
        for pid in list(self._children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)
                self._on_exit(self._children.pop(pid), os.waitstatus_to_exitcode(status))

    def _on_exit(self, process: _Child, exit_code: int) -> None:
        for waiting in (self._idle, self._spares):
            waiting[:] = [other for other in waiting if other is not process]
        self._forget(process.channel.fileno())
        self._forget(process.supervisor.listener if process.supervisor else None)
        if process.connection:
            self._forget(process.connection.fileno())
            reply = Reply(exit_code=exit_code, seconds=time.monotonic() - process.since)
            with contextlib.suppress(OSError):
                process.connection.send(msgspec.json.encode(reply) + b"\n", socket.MSG_DONTWAIT)
        _close(process)


def _hand_over(kind: bytes, connection: socket.socket, process: _Child) -> bool:
    """False if the child was killed while it waited."""
    with contextlib.suppress(OSError):
        return bool(socket.send_fds(process.channel, [kind], [connection.fileno()]))
    return False


def _close(process: _Child) -> None:
    for end in (process.channel, process.connection, process.supervisor):
        if end:
            end.close()


def _kill(pid: int) -> None:
    """Ends a child and all that it has started. One that was only just forked has no group of its own yet."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
