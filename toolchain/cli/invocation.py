"""One `doit` command from start to finish: plan, reuse, run what is left, report."""

import contextlib
import functools
import sys
import time
from typing import Any

import msgspec
from doit.control import TaskControl
from doit.exceptions import BaseFail, TaskError
from doit.reporter import ZeroReporter
from doit.runner import MThreadRunner
from doit.task import Task

from toolchain.cli.guard import ERROR, FAILURE
from toolchain.cli.tasks import Ledger, step_task
from toolchain.engine import files
from toolchain.engine.builder import Builder
from toolchain.engine.step import Step
from toolchain.plan.results import fails_the_run, results_of
from toolchain.plan.selector import parse
from toolchain.plan.session import Goal, Options, Session
from toolchain.plan.workspace import Workspace
from toolchain.reports.last_run import LastRun, last_run_path, write_last_run
from toolchain.reports.progress import Progress
from toolchain.reports.summary import print_summary
from toolchain.reports.text import Printer
from toolchain.spec.result import ActionReport, Result


class Invocation:
    def __init__(self, workspace: Workspace, options: Options, *, strict: bool = False, keep_going: bool = True):
        self._workspace = workspace
        self._options = options
        self._strict = strict
        self._keep_going = keep_going
        self._started = time.monotonic()
        self._stream = sys.stdout
        self._actions: dict[str, ActionReport] = {}
        self._results: dict[tuple[str, str | None, str | None], Result] = {}
        self._verbs: dict[int, str] = {}
        self._unreached = 0
        self._written: list[str] = []
        self.status = 0
        # Whatever happens from here on, the previous run's report must not pass for this one's.
        with contextlib.suppress(OSError):
            files.remove(last_run_path(workspace.root))

    def build(self, selectors: list[str]) -> bool:
        """Looks at the workspace afresh, since a user's task may have changed it since the last call."""
        session = Session(self._workspace, self._options)
        status = 0
        goals = self.reach(session, [(selector, None) for selector in selectors])
        for goal in goals:
            for result in results_of(goal, session):
                self._results[result.model, result.case, result.target] = result
                self._verbs[id(result)] = goal.selector.verb
                if fails_the_run(result, names_target=goal.selection.names_target, strict=self._strict):
                    status = max(status, ERROR if result.verdict == "error" else FAILURE)
            self._unreached += sum(_unreached(list(chain.steps.values()), session.builder) for chain in goal.chains)
        if any(goal.selector.verb == "report" for goal in goals):
            from toolchain.reports.pages import write_reports

            chains = [chain for goal in goals for chain in goal.chains]
            self._written = write_reports(list(self._results.values()), chains, session)
        self.status = max(self.status, status, FAILURE if self._unreached else 0)
        return status == 0 and not self._unreached

    def reach(self, session: Session, wanted: list[tuple[str, str | None]]) -> list[Goal]:
        """Builds each selector, on the runner beside it if there is one."""
        builder, progress = session.builder, Progress(self._stream)
        builder.on_start, builder.on_outcome = progress.started, progress.settled
        try:
            goals = [session.plan(parse(selector), runner) for selector, runner in wanted]
            self._settle([step for goal in goals for step in goal.steps], session, progress)
            self._settle([step for goal in goals for step in session.diagnoses(goal)], session, progress)
        finally:
            progress.stop()
        self._note_actions(session)
        return goals

    def finish(self) -> int:
        seconds = round(time.monotonic() - self._started, 3)
        run = LastRun(1, list(self._actions.values()), list(self._results.values()), self.status, seconds)
        if run.actions:
            print_summary(Printer(self._stream), run, self._verbs, self._unreached)
        for path in self._written:
            Printer(self._stream).line(f"Wrote {path}")
        write_last_run(self._workspace.root, run)
        return self.status

    def _settle(self, steps: list[Step], session: Session, progress: Progress) -> None:
        builder = session.builder
        progress.total = len({*steps, *builder.outcomes})
        # What is cached is settled here and now; making doit tasks of it would cost more than looking it up.
        if stale := [step for step in dict.fromkeys(steps) if not builder.reuse(step) and step not in builder.outcomes]:
            self._run(stale, session)

    def _run(self, steps: list[Step], session: Session) -> None:
        builder, stale = session.builder, set(steps)

        def work(step: Step) -> bool:
            outcome = builder.build(step)
            return outcome.record is not None and (self._keep_going or not _is_failed_check(step, outcome.report))

        tasks = [
            step_task(step, functools.partial(work, step), [feed.step for feed in step.feeds if feed.step in stale])
            for step in steps
        ]
        control = TaskControl(tasks)
        # Only the ends of the chains are asked for, so doit finishes one case before it starts many others.
        feeders = {feed.step for step in steps for feed in step.feeds}
        control.process([step.name for step in steps if step not in feeders])
        # More threads than cores: a thread that waits for another's equal action must not leave a core idle.
        threads = 2 * session.jobs if session.jobs > 1 else 1
        reporter = _OwnFaults()
        MThreadRunner(Ledger(tasks), reporter, self._keep_going, num_process=threads).run_all(control.task_dispatcher())
        if reporter.fault:
            raise RuntimeError(reporter.fault)

    def _note_actions(self, session: Session) -> None:
        for step, outcome in session.builder.outcomes.items():
            if outcome.status != "blocked" and not (outcome.status == "cached" and step.name in self._actions):
                subject = session.planner.subjects[step]
                self._actions[step.name] = ActionReport(
                    step.stage.name, *subject, outcome.status, round(outcome.seconds, 3)
                )


class _OwnFaults(ZeroReporter):
    """doit swallows an exception in a task. One from our own code must not look like a step that never ran."""

    def __init__(self) -> None:
        super().__init__(sys.stderr, {})
        self.fault: str | None = None

    def add_failure(self, task: Task, fail: BaseFail) -> None:
        if type(fail) is TaskError:
            self.fault = f"{task.name}: {fail.get_msg()}"

    def runtime_error(self, message: Any) -> None:
        self.fault = str(message)


def _is_failed_check(step: Step, report: bytes | None) -> bool:
    return step.stage.name == "check" and msgspec.json.decode(report or b"", type=Result).verdict == "fail"


def _unreached(steps: list[Step], builder: Builder) -> bool:
    outcomes = [builder.outcomes.get(step) for step in steps]
    return not any(one and one.error for one in outcomes) and not all(one and one.record for one in outcomes)
