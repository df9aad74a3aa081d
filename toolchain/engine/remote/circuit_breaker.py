"""Bounds the time that a build can lose to a shared cache, however that cache misbehaves.

A time-out on each read would not: a server can answer every request, or send every byte, just in time. Nor can a
look-up of a name or a read from a dead mount be interrupted, so transfers run on threads that we can abandon.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from toolchain.engine.remote.transport import UnavailableError

Value = TypeVar("Value")
Meter = Callable[[Iterable[bytes]], Iterator[bytes]]

# A transfer may take this long, and this long for each byte, before it counts as slow.
_FAIR_SECONDS = 0.5
_FAIR_BYTES_PER_SECOND = 128 * 1024
_FIRST_PAUSE_SECONDS = 120.0
_POLL_SECONDS = 0.1


class _TransferThread:
    """A reusable daemon thread. A pool's threads would keep the process from ending."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._done = threading.Lock()
        self._done.acquire()
        threading.Thread(target=self._serve, daemon=True).start()

    def begin(self, work: Callable[[], None]) -> None:
        self._work.put(work)

    def wait(self, seconds: float) -> bool:
        return self._done.acquire(timeout=seconds)

    def _serve(self) -> None:
        while True:
            self._work.get()()
            self._done.release()


class CircuitBreaker:
    def __init__(self, seconds: float) -> None:
        """The breaker opens, and the cache is left alone for a while, once slow transfers have cost `seconds`.

        Quick transfers earn that allowance back.
        """
        self._most = self._left = seconds
        self._resume_at = 0.0
        self._pause = _FIRST_PAUSE_SECONDS
        self._under_way = 0
        self._idle: list[_TransferThread] = []
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._resume_at

    def wait_for(self, transfer: Callable[[Meter], Value]) -> Value:
        """`transfer` passes what it moves through the meter that it is given."""
        ended: dict[str, Any] = {}
        fair_until = time.monotonic() + _FAIR_SECONDS

        def meter(chunks: Iterable[bytes]) -> Iterator[bytes]:
            nonlocal fair_until
            for chunk in chunks:
                if "abandoned" in ended:
                    raise UnavailableError
                # Time that was saved early on does not excuse a stall later.
                fair_until = min(fair_until + len(chunk) / _FAIR_BYTES_PER_SECOND, time.monotonic() + self._most)
                yield chunk

        def work() -> None:
            try:
                ended["value"] = transfer(meter)
            except BaseException as error:
                ended["error"] = error

        with self._lock:
            thread = self._idle.pop() if self._idle else _TransferThread()
            self._under_way += 1
        thread.begin(work)
        concurrent = 1
        while not (is_done := thread.wait(_POLL_SECONDS)):
            concurrent = max(concurrent, self._under_way)
            if self.is_open or time.monotonic() - fair_until > self._left:
                break
        with self._lock:
            self._under_way -= 1
            self._idle += [thread] * is_done
            if not self.is_open:  # Transfers that wait side by side cost the build that time once.
                self._left = min(
                    self._most, self._left + min(_FAIR_SECONDS, fair_until - time.monotonic()) / concurrent
                )
        if not is_done:
            ended["abandoned"] = True
            self._open()
            raise UnavailableError(f"it has kept the build waiting for {self._most:g} s")
        if isinstance(ended.get("error"), UnavailableError):
            self._open()
        if "error" in ended:
            raise ended["error"]
        return ended["value"]  # type: ignore[no-any-return]

    def _open(self) -> None:
        """The pause doubles each time, so that a long run tries again ever more rarely."""
        with self._lock:
            if not self.is_open:
                self._resume_at, self._left = time.monotonic() + self._pause, self._most
                self._pause *= 2
