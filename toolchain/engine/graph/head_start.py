"""Builds steps before their round does. Whoever builds one of them next waits for it, and gets its outcome."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterable

from toolchain.engine.graph.step import Step

Build = Callable[[Step], object]


def start_building(build: Build, steps: Iterable[Step]) -> None:
    def work() -> None:
        with contextlib.suppress(Exception):  # The step's own task meets the same fault, and reports it.
            for step in steps:
                build(step)

    threading.Thread(target=work, daemon=True).start()


class HeadStart(contextlib.AbstractContextManager["HeadStart"]):
    """Builds the first stale steps one after another, while the others are looked up. Leaving it starts no more."""

    def __init__(self, build: Build) -> None:
        self.steps: set[Step] = set()
        self._build = build
        self._waiting: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        self._is_over = False

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._waiting.put(None)

    def add(self, step: Step) -> None:
        if not self.steps:
            added = filter(None, iter(self._waiting.get, None))
            start_building(self._build, itertools.takewhile(lambda _: not self._is_over, added))
        self.steps.add(step)
        self._waiting.put(step)
