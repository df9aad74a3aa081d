"""Builds steps before their round does. Whoever builds one of them next waits for it, and gets its outcome."""

import contextlib
import itertools
import queue
import sys
import threading
from collections.abc import Callable, Iterable

from toolchain.engine.graph.step import Step

Build = Callable[[Step], object]
# After each system call, the thread would otherwise wait 5 ms for the lock that planning holds.
_SWITCH_SECONDS, _USUAL_SECONDS = 0.00005, sys.getswitchinterval()


def start_building(build: Build, steps: Iterable[Step]) -> None:
    def work() -> None:
        with contextlib.suppress(Exception):  # The step's own task meets the same fault, and reports it.
            for step in steps:
                build(step)

    threading.Thread(target=work, daemon=True).start()


class HeadStart(contextlib.AbstractContextManager["HeadStart"]):
    """Builds the first stale steps one after another, while the others are looked up. Leaving it drops the rest."""

    def __init__(self, build: Build) -> None:
        self.steps: set[Step] = set()
        self._build = build
        self._waiting: queue.SimpleQueue[Step | None] = queue.SimpleQueue()

    def __exit__(self, *_: object) -> None:
        if self.steps:
            sys.setswitchinterval(_USUAL_SECONDS)
            self._waiting.put(None)
            self.steps, self._waiting = set(), queue.SimpleQueue()

    def add(self, step: Step) -> None:
        if not self.steps:
            sys.setswitchinterval(_SWITCH_SECONDS)
            waiting = self._waiting
            added = filter(None, iter(waiting.get, None))
            start_building(self._build, itertools.takewhile(lambda _: waiting is self._waiting, added))
        self.steps.add(step)
        self._waiting.put(step)
