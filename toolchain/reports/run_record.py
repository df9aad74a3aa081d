"""All that one command has found so far. Goals add to it, and it prints and writes the whole at the end."""

import contextlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO

from msgspec import Struct
from msgspec.structs import astuple

from toolchain.engine import files
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.engine.graph.step import Outcome
from toolchain.engine.graph.task import Task
from toolchain.engine.warnings import warnings_given
from toolchain.reports.last_run import TRACE, LastRun, remove_last_run, write_last_run
from toolchain.reports.summary import action_tally, print_summary
from toolchain.reports.text import Printer
from toolchain.spec.result import ActionReport, Result


class Details(Struct, frozen=True):
    """What the HTML page shows beyond the results themselves."""

    results: dict[str, dict[str, Any]] = {}
    """By the name of a result."""
    outlines: dict[str, Any] = {}
    """Targets share their case's outline, which is most of the data."""
    tools: dict[str, str] = {}


class RunRecord:
    def __init__(self, root: Path, stream: TextIO) -> None:
        self.stream = stream
        self.status = 0
        self.results: dict[str, Result] = {}
        self.verbs: dict[str, str] = {}
        """By the name of each result, the verb that gave it."""
        self.unreached = 0
        self.details = Details()
        self.sections: list[Callable[[Printer], None]] = []
        """What goals print in their own way, ahead of the summary."""
        self.figures: list[tuple[Sequence[str], Sequence[Sequence[str]]]] = []
        """The heading and rows of each table that goes above the summary."""
        self.results_of_sections: list[Result] = []
        """These results go to last-run.json, but not into the summary."""
        self.closing_lines: list[str] = []
        self._root = root
        self._started = time.monotonic()
        self._schedulers: list[Scheduler] = []
        # Whatever happens from here on, the previous run's report must not pass for this one's.
        with contextlib.suppress(OSError):
            remove_last_run(root)

    def add(self, result: Result, verb: str) -> None:
        self.results[result.name], self.verbs[result.name] = result, verb

    def add_build(self, scheduler: Scheduler, status: int) -> None:
        self._schedulers.append(scheduler)
        self.status = max(self.status, status)

    def last_run(self) -> LastRun:
        """Waits for the uploads to the shared cache, since they may still give a warning."""
        for scheduler in self._schedulers:
            if scheduler.builder.shared:
                scheduler.builder.shared.flush()
        actions = [_action_report(task, outcome) for task, outcome in self._settled()]
        seconds = round(time.monotonic() - self._started, 3)
        return LastRun(1, actions, list(self.results.values()), self.status, seconds, warnings_given())

    def write_trace(self) -> None:
        from toolchain.reports.trace import describe_critical_path, encode_trace

        settled = self._settled()
        files.write(f"{self._root}/{TRACE}", encode_trace(self._started, settled))
        self.closing_lines += (describe_critical_path(settled), f"Wrote {TRACE}")

    def print_and_write(self, run: LastRun) -> None:
        printer = Printer(self.stream)
        for heading, rows in self.figures:
            printer.table(heading, rows)
            printer.line()
        for section in self.sections:
            section(printer)
        if self.sections and not run.results and not self.unreached:
            printer.line(action_tally(run))
        elif run.actions:
            print_summary(printer, run, self.verbs, self.unreached)
        for line in self.closing_lines:
            printer.line(line)
        run.results += self.results_of_sections
        write_last_run(self._root, run)

    def _settled(self) -> list[tuple[Task, Outcome]]:
        """Each task once, after its needs. One that ran counts as run, though a later build found it cached."""
        found: dict[tuple[str, str], tuple[Task, Outcome]] = {}
        for scheduler in self._schedulers:
            for task, outcome in scheduler.outcomes.items():
                identity = (task.name, outcome.key)
                if outcome.status != "blocked" and not (outcome.status == "cached" and identity in found):
                    found[identity] = (task, outcome)
        return list(found.values())


def _action_report(task: Task, outcome: Outcome) -> ActionReport:
    owner, span = astuple(task.owner), outcome.span
    status: Any = outcome.status  # Blocked steps were left out.
    return ActionReport(*owner, outcome=status, seconds=round(span.seconds, 3), worker=span.worker, task=task.name)
