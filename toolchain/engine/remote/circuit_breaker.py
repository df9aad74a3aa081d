"""Bounds the time that a build can lose to a shared cache, however that cache misbehaves.

A time-out on each read would not: a server can answer every request, or send every byte, just in time. Nor can a
look-up of a name or a read from a dead mount be interrupted, so transfers run on threads that we can abandon.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from toolchain.engine.remote.transport import UnavailableError

Value = TypeVar("Value")
Meter = Callable[[Iterable[bytes]], Iterator[bytes]]
_Inbox = queue.SimpleQueue[Callable[[], None]]

# A transfer may take this long, and this long for each byte, before it counts as slow.
_FAIR_SECONDS = 0.5
_FAIR_BYTES_PER_SECOND = 128 * 1024
_FIRST_PAUSE_SECONDS = 120.0
_POLL_SECONDS = 0.1


def _start_thread() -> _Inbox:
    """A reusable daemon thread, which calls what is put in its inbox. A pool's would keep the process from ending."""

    def serve() -> None:
        while True:
            inbox.get()()

    inbox = _Inbox()
    threading.Thread(target=serve, daemon=True).start()
    return inbox


class CircuitBreaker:
    def __init__(self, seconds: float) -> None:
        """The breaker opens, and the cache is left alone for a while, once slow transfers have cost `seconds`.

        Quick transfers earn that allowance back.
        """
        self._most = self._left = seconds
        self._resume_at = 0.0
        self._pause = _FIRST_PAUSE_SECONDS
        self._under_way = 0
        self._idle: list[_Inbox] = []
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._resume_at

    def wait_for(self, transfer: Callable[[Meter], Value]) -> Value:
        """`transfer` passes what it moves through the meter that it is given."""
        outcome, is_abandoned = Future[Value](), False
        fair_until = time.monotonic() + _FAIR_SECONDS

        def meter(chunks: Iterable[bytes]) -> Iterator[bytes]:
            nonlocal fair_until
            for chunk in chunks:
                if is_abandoned:
                    raise UnavailableError
                # Time that was saved early on does not excuse a stall later.
                fair_until = min(fair_until + len(chunk) / _FAIR_BYTES_PER_SECOND, time.monotonic() + self._most)
                yield chunk

        def work() -> None:
            try:
                outcome.set_result(transfer(meter))
            except BaseException as error:
                outcome.set_exception(error)

        with self._lock:
            inbox = self._idle.pop() if self._idle else _start_thread()
            self._under_way += 1
        inbox.put(work)
        concurrent = 1
        while not (is_done := outcome in wait([outcome], _POLL_SECONDS).done):
            concurrent = max(concurrent, self._under_way)
            if self.is_open or time.monotonic() - fair_until > self._left:
                break
        with self._lock:
            self._under_way -= 1
            self._idle += [inbox] * is_done
            if not self.is_open:  # Transfers that wait side by side cost the build that time once.
                self._left = min(
                    self._most, self._left + min(_FAIR_SECONDS, fair_until - time.monotonic()) / concurrent
                )
        if not is_done:
            is_abandoned = True
            self._open()
            raise UnavailableError(f"it has kept the build waiting for {self._most:g} s")
        if isinstance(outcome.exception(), UnavailableError):
            self._open()
        return outcome.result()

    def _open(self) -> None:
        """The pause doubles each time, so that a long run tries again ever more rarely."""
        with self._lock:
            if not self.is_open:
                self._resume_at, self._left = time.monotonic() + self._pause, self._most
                self._pause *= 2
