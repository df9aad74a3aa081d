"""Progress while actions run: a bar on a terminal, plain lines elsewhere, and nothing while all is cached."""

import threading
from collections import Counter
from typing import Any, TextIO

from toolchain.engine.graph.step import Outcome, Step
from toolchain.reports.text import Printer, is_terminal


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self.total = 0
        self._stream = stream
        self._counts: Counter[str] = Counter()
        self._running: dict[Step, None] = {}
        self._bar: Any = None
        self._lock = threading.Lock()

    def started(self, step: Step) -> None:
        with self._lock:
            self._running[step] = None
            if self._bar is None and is_terminal(self._stream):
                self._bar = _start_bar(self._stream)
            self._redraw()

    def settled(self, step: Step, outcome: Outcome) -> None:
        with self._lock:
            self._counts[outcome.status] += 1
            self._running.pop(step, None)
            if self._bar is None and outcome.status in ("ran", "failed"):
                position = f"[{self._counts.total()}/{self.total}] " if self.total else ""
                seconds = f" ({outcome.span.seconds:.2f} s)" if outcome.status == "ran" else ""
                Printer(self._stream).line(f"{position}{outcome.status} {step.name[1:]}{seconds}")
            self._redraw()

    def stop(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.stop()
                self._bar = None

    def _redraw(self) -> None:
        if self._bar is not None:
            counts = self._counts
            tally = f"{counts['ran']} ran, {counts['cached'] + counts['fetched']} cached"
            self._bar.update(
                self._bar.task_ids[0],
                total=self.total or None,
                completed=counts.total(),
                tally=f"{tally}, {counts['failed']} failed" if counts["failed"] else tally,
                description=next((step.name[1:] for step in self._running), ""),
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
