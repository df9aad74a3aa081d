"""Builds the first stale steps, one after another, while the scheduler still looks the others up."""

import contextlib
import queue
import threading
from collections.abc import Callable

from toolchain.engine.graph.step import Step


class HeadStart(contextlib.AbstractContextManager["HeadStart"]):
    """Leaving it starts no more steps. One that is under way goes on, and whoever builds it next waits for it."""

    def __init__(self, build: Callable[[Step], object]) -> None:
        self.steps: set[Step] = set()
        self._build = build
        self._waiting: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        self._is_over = False

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._waiting.put(None)

    def add(self, step: Step) -> None:
        if not self.steps:
            threading.Thread(target=self._work, daemon=True).start()
        self.steps.add(step)
        self._waiting.put(step)

    def _work(self) -> None:
        with contextlib.suppress(Exception):  # The step's own task meets the same fault, and reports it.
            while (step := self._waiting.get()) and not self._is_over:
                self._build(step)
