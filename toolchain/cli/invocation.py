"""One `doit` command from start to finish: plan, build, judge, report."""

import contextlib
import sys
import time
from typing import TYPE_CHECKING

from msgspec import Struct

from toolchain.cli.errors import ERROR, FAILURE
from toolchain.cli.scheduling import settle
from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine import files
from toolchain.engine.warnings import warnings_given
from toolchain.plan.results import fails_the_run, is_unreached, results_of
from toolchain.plan.selector import parse
from toolchain.plan.session import Goal, Options, Session
from toolchain.reports import shard_files
from toolchain.reports.details import Details
from toolchain.reports.last_run import TRACE, LastRun, action_reports, remove_last_run, write_last_run
from toolchain.reports.progress import Progress
from toolchain.reports.summary import action_tally, print_summary
from toolchain.reports.text import Printer
from toolchain.spec.errors import UsageError
from toolchain.spec.result import Result

if TYPE_CHECKING:
    from toolchain.cli.sweeping import Sweeping


class Conduct(Struct, frozen=True):
    """The options that bear on the command as a whole, and not on how a step is built."""

    strict: bool = False
    keep_going: bool = True
    pick: str | None = None
    trace: bool = False


class Invocation:
    def __init__(self, workspace: Workspace, options: Options, conduct: Conduct | None = None) -> None:
        self._workspace = workspace
        self._options = options
        self._conduct = conduct or Conduct()
        self._started = time.monotonic()
        # A picked target file has standard output to itself.
        self._stream = sys.stderr if self._conduct.pick else sys.stdout
        self._results: dict[str, Result] = {}
        self._verbs: dict[str, str] = {}
        self._sweeps: list[Sweeping] = []
        self._unreached = 0
        self._closing_lines: list[str] = []
        self._details = Details()
        self._sessions: list[Session] = []
        self._goals: list[Goal] = []
        self.status = 0
        self.last_build_passed = True
        # Whatever happens from here on, the previous run's report must not pass for this one's.
        with contextlib.suppress(OSError):
            remove_last_run(workspace.root)
            if options.shard:
                files.remove(f"{workspace.root}/{BUILD}/{shard_files.FOLDER}/{shard_files.file_name(options.shard)}")

    def build(self, selectors: list[str], session: Session | None = None) -> list[Goal]:
        """By default it looks at the workspace afresh, since a user's task may have changed it since the last call."""
        session = session or Session(self._workspace, self._options)
        known_sweeps = len(self._sweeps)
        goals = self.reach(session, [(selector, None) for selector in selectors])
        statuses = [self._judge(result, goal) for goal in goals for result in results_of(goal, session)]
        for sweeping in self._sweeps[known_sweeps:]:
            statuses += [self._judge(result, sweeping.goal) for result in sweeping.conclude()]
            statuses.append(sweeping.status)
        unreached = sum(is_unreached(chain, session) for goal in goals for chain in goal.every_chain)
        if any(goal.selector.verb == "report" for goal in goals):
            from toolchain.reports.pages import write_reports

            for chain in (chain for goal in goals for chain in goal.chains):
                self._details.add(chain, session)
            written = write_reports(
                list(self._results.values()), self._details, self._workspace, session.builder.folder
            )
            self._closing_lines += (f"Wrote {path}" for path in written)
        self._unreached += unreached
        status = max([*statuses, FAILURE if unreached else 0])
        self.status, self.last_build_passed = max(self.status, status), status == 0
        return goals

    def reach(self, session: Session, wanted: list[tuple[str, str | None]]) -> list[Goal]:
        """Builds each selector, on the runner beside it if there is one."""
        builder, progress = session.builder, Progress(self._stream)
        builder.on_start, builder.on_outcome = progress.started, progress.settled
        try:
            goals = [session.plan(parse(selector), runner) for selector, runner in wanted]
            self._note_sweeps(goals, session)
            for steps_of in (lambda goal: goal.steps, session.diagnoses):
                steps = [step for goal in goals for step in steps_of(goal)]
                progress.total = len({*steps, *builder.outcomes})
                settle(steps, session, keep_going=self._conduct.keep_going)
        finally:
            progress.stop()
        self._sessions.append(session)
        self._goals += goals
        return goals

    def record(self) -> LastRun:
        for session in self._sessions:
            if session.builder.shared:
                session.builder.shared.flush()
        seconds = round(time.monotonic() - self._started, 3)
        return LastRun(
            1, action_reports(self._sessions), list(self._results.values()), self.status, seconds, warnings_given()
        )

    def finish(self) -> int:
        run, printer = self.record(), Printer(self._stream)
        for sweeping in self._sweeps:
            sweeping.print(printer)
        if self._sweeps and not run.results and not self._unreached:
            printer.line(action_tally(run))
        elif run.actions:
            print_summary(printer, run, self._verbs, self._unreached)
        if self._conduct.trace:
            self._write_trace()
        if self._options.shard:
            ending = shard_files.Ending(run, self._verbs, self._unreached, self._details)
            self._closing_lines.append(shard_files.write_shard(ending, self._goals, self._sessions[0]))
        for line in self._closing_lines:
            printer.line(line)
        run.results += (result for one in self._sweeps for report in one.reports for result in report.results)
        write_last_run(self._workspace.root, run)
        return self.status

    def _write_trace(self) -> None:
        from toolchain.reports.trace import Trace

        trace = Trace(self._started, self._sessions)
        files.write(f"{self._workspace.root}/{TRACE}", trace.encode())
        self._closing_lines += (trace.describe_critical_path(), f"Wrote {TRACE}")

    def _judge(self, result: Result, goal: Goal) -> int:
        self._results[result.name], self._verbs[result.name] = result, goal.selector.verb
        fails = fails_the_run(result, names_target=goal.selection.names_target, strict=self._conduct.strict)
        if goal.selector.product == "bundle":
            fails = result.bundle is None
            missing = f"No bundle for {result.name}: its verdict is {result.verdict}"
            self._closing_lines.append(missing if fails else f"Wrote {result.bundle}/")
        return 0 if not fails else ERROR if result.verdict == "error" else FAILURE

    def _note_sweeps(self, goals: list[Goal], session: Session) -> None:
        if sweeps := [goal for goal in goals if goal.selector.verb == "sweep"]:
            from toolchain.cli.sweeping import Sweeping

            self._sweeps += [Sweeping(goal, session, self._conduct.pick) for goal in sweeps]
        elif self._conduct.pick or self._options.sweep_file:
            raise UsageError("--pick and --sweep go with the verb sweep, as in `doit sweep:MODEL --pick NAME`")
