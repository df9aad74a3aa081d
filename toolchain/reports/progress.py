"""Progress while actions run: a bar on a terminal, plain lines elsewhere, and nothing while all is cached."""

import contextlib
import itertools
import math
import threading
import time
from collections import Counter
from typing import Any, TextIO

from toolchain.engine.graph.scheduler import Listener
from toolchain.engine.graph.step import Outcome
from toolchain.engine.graph.task import Task
from toolchain.engine.workers import protocol
from toolchain.reports.text import Printer, is_terminal, printable

_SECONDS_BETWEEN_LINES = 10


class Progress(Listener, contextlib.AbstractContextManager["Progress"]):
    """As a context manager, it takes its bar down at the end."""

    def __init__(self, stream: TextIO, *, with_bar: bool = True) -> None:
        self._with_bar = with_bar
        self._total = 0
        self._stream = stream
        self._counts: Counter[str] = Counter()
        self._running: dict[Task, None] = {}
        self._long: dict[Task, str] = {}
        """How far each of the long actions has got."""
        self._printed_at: dict[Task, float] = {}
        self._bar: Any = None
        self._lock = threading.Lock()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.stop()
                self._bar = None

    def say(self, text: str) -> None:
        with self._lock:
            if self._bar is None:
                Printer(self._stream).line(printable(text))
            else:
                self._bar.console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def progressed(self, task: Task, progress: protocol.Progress) -> None:
        minutes, seconds = divmod(round(progress.seconds_left), 60)
        left = f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
        text, now = f"{task.name}: {progress.done} of {progress.total} {progress.unit}, {left} left", time.monotonic()
        with self._lock:
            self._long[task] = text
            if self._bar is None and now - self._printed_at.get(task, -math.inf) >= _SECONDS_BETWEEN_LINES:
                self._printed_at[task] = now
                Printer(self._stream).line(text)
            self._redraw()

    def planned(self, total: int) -> None:
        self._total = total

    def started(self, task: Task) -> None:
        with self._lock:
            self._running[task] = None
            if self._bar is None and self._with_bar and is_terminal(self._stream):
                self._bar = _start_bar(self._stream)
            self._redraw()

    def settled(self, task: Task, outcome: Outcome) -> None:
        with self._lock:
            self._counts[outcome.status] += 1
            self._running.pop(task, None)
            self._long.pop(task, None)
            if self._bar is None and outcome.status in ("ran", "failed"):
                position = f"[{self._counts.total()}/{self._total}] " if self._total else ""
                seconds = f" ({outcome.span.seconds:.2f} s)" if outcome.status == "ran" else ""
                Printer(self._stream).line(f"{position}{outcome.status} {task.name}{seconds}")
            self._redraw()

    def _redraw(self) -> None:
        if self._bar is not None:
            counts = self._counts
            tally = f"{counts['ran']} ran, {counts['cached'] + counts['fetched']} cached"
            self._bar.update(
                self._bar.task_ids[0],
                total=self._total or None,
                completed=counts.total(),
                tally=f"{tally}, {counts['failed']} failed" if counts["failed"] else tally,
                description=next(itertools.chain(self._long.values(), (task.name for task in self._running)), ""),
            )


def _start_bar(stream: TextIO) -> Any:
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    bar = progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[tally]}"),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", "dim", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=Console(file=stream),
        transient=True,
        expand=True,
        refresh_per_second=5,
    )
    bar.add_task("", total=None, tally="")
    bar.start()
    return bar
