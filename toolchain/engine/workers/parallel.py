"""Work that an action does in forks of its own process: a long loop on all cores, or a call that may abort."""

import collections
import contextlib
import faulthandler
import fcntl
import multiprocessing
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
_SECONDS_WORTH_A_FORK = 1.5
_inherited: list[Callable[[Any], Any]] = []


class Cores(NamedTuple):
    most: int = 1
    lock: str = "/"
    """A folder. Only the action that has locked it spreads out, or many at once would each take every core."""

    def map(self, function: Callable[[Item], Value], items: Iterable[Item], total: int) -> Iterator[Value]:
        """The values come in order. A call must not depend on those before it."""
        items, started = iter(items), time.monotonic()
        for done, item in enumerate(items, 1):
            yield function(item)
            seconds_left = (time.monotonic() - started) / done * (total - done)
            if (count := min(self.most, total - done)) > 1 and seconds_left > _SECONDS_WORTH_A_FORK:
                with _locked_if_free(self.lock) as is_ours:
                    if is_ours:
                        yield from _in_forks(function, items, count)


@contextlib.contextmanager
def _locked_if_free(folder: str) -> Iterator[bool]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        yield False
    else:
        yield True
    finally:
        os.close(descriptor)


def _in_forks(function: Callable[[Item], Value], items: Iterator[Item], count: int) -> Iterator[Value]:
    """Items and values are pickled here, since torch would have multiprocessing put each tensor in shared memory."""
    pending: collections.deque[tuple[Item, Future[bytes | None]]] = collections.deque()
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _inherited.append, (function,))

    def oldest() -> Value:
        item, future = pending.popleft()
        value = future.result()
        return function(item) if value is None else pickle.loads(value)

    try:
        for item in items:
            pending.append((item, pool.submit(_call, pickle.dumps(item))))
            if len(pending) > 4 * count:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def _call(item: bytes) -> bytes | None:
    """A call that raises is repeated in the action's own process, where the error has its class and its stack."""
    with contextlib.suppress(Exception):
        return pickle.dumps(_inherited[-1](pickle.loads(item)))
    return None


def in_fork(function: Callable[[], Value]) -> Value | None:
    """The function's value, or None if it raises or its process dies. What it prints is dropped."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            _drop_output()
            with open(writing, "wb") as pipe:
                pickle.dump(function(), pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    return None if os.waitpid(child, 0)[1] else pickle.loads(answer)


class Forked:
    """Makes many calls as `in_fork` does, in one child that is replaced only when it dies."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., Value], *arguments: Any) -> Value | None:
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _drop_output)
        try:
            return self._pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            self.close()
        except Exception:
            pass
        return None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def _drop_output() -> None:
    faulthandler.disable()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
