"""Verified transfers to and from a shared cache. When it fails they do nothing, and the user is told once."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from toolchain.engine.remote.action_result import RefusedError
from toolchain.engine.remote.circuit_breaker import CircuitBreaker, Meter, Value
from toolchain.engine.remote.transport import Folder, Transport, UnavailableError, WriteRefusedError
from toolchain.engine.warnings import warn_once
from toolchain.spec.remote import Remote

# Below this, asking whether a file is there costs as much as sending it.
_CHEAPER_TO_SEND_THAN_TO_ASK = 1 << 16


class Transfers:
    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._breaker = CircuitBreaker(remote.timeout)
        self._refuses_writes = remote.read_only
        self.quickest = math.inf
        """The seconds that the quickest transfer took."""
        self._opened: Transport | None = None
        self._opening = threading.Lock()

    @property
    def is_up(self) -> bool:
        return not self._breaker.is_open

    @property
    def takes_writes(self) -> bool:
        return self.is_up and not self._refuses_writes

    def receive(self, path: str, limit: int, consume: Callable[[Iterator[bytes]], Value]) -> Value | None:
        """None if it cannot be had. Raises RefusedError as soon as more than `limit` bytes have come."""

        def transfer(meter: Meter) -> Value | None:
            if (chunks := self._transport().get(path)) is None:
                return None
            with contextlib.closing(chunks):
                return consume(_limited(meter(chunks), limit))

        return self._attempt(transfer)

    @property
    def was_used(self) -> bool:
        return self.quickest < math.inf

    def has(self, path: str) -> bool:
        return self._attempt(lambda meter: self._transport().size(path)) is not None

    def send(self, path: str, chunks: Callable[[], Iterable[bytes]], size: int, *, unless_there: bool = False) -> bool:
        def transfer(meter: Meter) -> bool:
            transport = self._transport()
            if not (unless_there and size > _CHEAPER_TO_SEND_THAN_TO_ASK and transport.size(path) == size):
                transport.put(path, lambda: meter(chunks()), size)
            return True

        try:
            return self.takes_writes and bool(self._attempt(transfer))
        except WriteRefusedError as refusal:
            self._refuses_writes |= refusal.for_good
            advice = (
                "LOWERIT_REMOTE_READ_ONLY=1 stops the attempt"
                if refusal.for_good
                else "it may be full, or limit their size"
            )
            self.warn("server", f"does not take our files ({refusal}); {advice}")
            return False

    def warn(self, kind: str, trouble: str) -> None:
        warn_once(f"shared cache {kind}", f"the shared cache {self.remote.location} {trouble}")

    def _attempt(self, transfer: Callable[[Meter], Value]) -> Value | None:
        if not self.is_up:
            return None
        started = time.monotonic()
        try:
            value = self._breaker.wait_for(transfer)
        except UnavailableError as error:
            self.warn("server", f"cannot be used: {error}. The build goes on without it")
            return None
        self.quickest = min(self.quickest, time.monotonic() - started)
        return value

    def _transport(self) -> Transport:
        with self._opening:
            if self._opened is None and self.remote.is_server:
                from toolchain.engine.remote.http import Server  # A run with nothing to do never pays for it.

                self._opened = Server(self.remote)
            return self._opened or Folder(self.remote.location)


transfers_to = functools.cache(Transfers)
"""The whole process shares these, so that a command with several builds waits for a dead server only once."""


def _limited(chunks: Iterator[bytes], limit: int) -> Iterator[bytes]:
    for chunk in chunks:
        if (limit := limit - len(chunk)) < 0:
            raise RefusedError("a file past its stated size")
        yield chunk
