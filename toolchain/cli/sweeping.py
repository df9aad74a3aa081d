"""The end of `doit sweep`: which results are rows and which are errors, and the target file that was picked."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from toolchain.cli.errors import FAILURE
from toolchain.config.workspace import Workspace
from toolchain.plan.results import result_of
from toolchain.plan.session import Goal, Session
from toolchain.plan.sweeps import Sweep
from toolchain.reports.sweep import SweepReport
from toolchain.reports.text import Printer
from toolchain.reports.trade_offs import fastest
from toolchain.spec.errors import NoMatchError, UsageError, suggestion
from toolchain.spec.result import Result

_STAGES_OF_ONE_CONFIGURATION = (None, "compile")


class Sweeping:
    def __init__(self, goal: Goal, session: Session, pick: str | None) -> None:
        """Call it before building, so that a mistake costs no wait."""
        if not goal.sweeps and not session.options.shard and all(goal.selection.listings.values()):
            raise NoMatchError(f"{goal.selector.text}: no selected case has an Ethos-U target that it leaves open")
        if pick and len(goal.sweeps) > 1:
            first = goal.sweeps[0]
            raise UsageError(f"--pick needs one case, such as sweep:{first.model}:{first.case}")
        for sweep in goal.sweeps if pick else ():
            if pick not in sweep.configurations:
                raise UsageError(
                    f"--pick: there is no configuration {pick}.{suggestion(str(pick), sweep.configurations)}"
                )
        self.goal, self._session, self._pick = goal, session, pick
        self.reports: list[SweepReport] = []

    def conclude(self) -> Iterator[Result]:
        """Writes the pages, and yields the results that are no fault of a configuration, such as a model's crash."""
        for sweep in self.goal.sweeps:
            results = [result_of(chain, self.goal.selector, self._session) for chain in sweep.chains.values()]
            rows = [result for result in results if result and result.stage in _STAGES_OF_ONE_CONFIGURATION]
            yield from (_as_its_targets(result, sweep) for result in results if result and result not in rows)
            if rows:
                self.reports.append(SweepReport(sweep, rows, self._session))
                self.reports[-1].write()

    @property
    def status(self) -> int:
        """A configuration that fails is a finding; it fails the run only if it was picked, or if all of them do."""
        for report in self.reports:
            rows = [row for row in report.rows if self._pick in (None, row.name)]
            if not fastest(rows) and any(row.verdict != "skipped" for row in rows):
                return FAILURE
        return 0

    def print(self, printer: Printer) -> None:
        for report in self.reports:
            if self._pick is None:
                file = self._session.options.sweep_file
                case = f"sweep:{report.sweep.model}:{report.sweep.case}:{self.goal.selection.patterns[2]}"
                report.print(printer, shlex.join([case.removesuffix(":*"), *(["--sweep", file] if file else [])]))
            for row in (row for row in report.rows if row.name == self._pick):
                if row.verdict != "pass":
                    printer.line(f"{row.name} does not pass: {row.reason or 'it is over budget'}")
                sys.stdout.buffer.write(report.target_file(row.name))
                sys.stdout.flush()


def _as_its_targets(result: Result, sweep: Sweep) -> Result:
    return replace(result, target=sweep.configurations[str(result.target)].base.name)


def ignore_own_output(workspace: Workspace) -> None:
    """`--pick X > targets/new.toml` makes an empty target before we start."""
    with contextlib.suppress(OSError, ValueError):
        output = os.fstat(sys.stdout.fileno())
        for path in (workspace.root / "targets").glob("*.toml"):
            if os.path.samestat(path.stat(), output):
                workspace.targets.ignore(path)
