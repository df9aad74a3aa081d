"""The outcomes of tasks as results. Names are joined in here, so no cached verdict holds one."""

import contextlib
import functools
import os

import msgspec
from msgspec.structs import replace

from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine.cache.action import ActionError
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.engine.graph.step import Outcome
from toolchain.engine.graph.task import Task
from toolchain.engine.workers.failures import describe_os_error
from toolchain.pipeline import PIPELINE
from toolchain.plan.chain import Chain
from toolchain.plan.layouts import ALL_OF_A_CASE, RESULT, shown_by
from toolchain.spec.errors import BadPass
from toolchain.spec.expect import Blame
from toolchain.spec.result import Result
from toolchain.spec.stage_reports import Executed
from toolchain.verdicts import Findings, StageError, decide


class _Faults(msgspec.Struct):
    """The little of compile.json that a run with nothing to do must read."""

    faults: tuple[str, ...] = ()


_decode_result = functools.partial(msgspec.json.decode, type=Result)
_decode_faults = msgspec.json.Decoder(_Faults).decode


def is_failed_check(task: Task, outcome: Outcome) -> bool:
    return task.step.report_type is Result and _decode_result(outcome.report or b"").verdict == "fail"


class Results:
    def __init__(self, workspace: Workspace, scheduler: Scheduler) -> None:
        self._workspace = workspace
        self._scheduler = scheduler

    def of_chain(self, chain: Chain) -> Result | None:
        """A chain that stops short of `check` has a result only if something went wrong; being built is not a pass."""
        result = self._ending(chain)
        return _named(result, chain) if result else None

    def of_crash(self, chain: Chain, task: Task, error: ActionError) -> Result:
        """`task` is the one whose stage and log are named."""
        setup, found = chain.setup, self._stage_error(task, error, chain.setup.case.line)
        if task.folder == chain.folder and error.crash and not setup.case.test:
            found = replace(found, message=f"{found.message} (with {setup.target.shown_as})")
        bad_pass = self.located(error.crash.bad_pass if error.crash else None)
        if bad_pass:
            place = f"{bad_pass.file}:{bad_pass.line}: {found.stage}: {bad_pass.name}"
            found = replace(found, message=f"{place} raised {error.message}")
        result = _decide(Findings(error=found), chain)
        return _named(replace(result, log=self._log(task), first_bad_pass=bad_pass), chain)

    def located(self, bad_pass: BadPass | None) -> BadPass | None:
        return bad_pass and replace(bad_pass, file=self._scheduler.builder.probes.packages.whole_path(bad_pass.file))

    def _of_pytest(self, chain: Chain, task: Task) -> Result | None:
        if (outcome := self._scheduler.outcomes.get(task)) is None:
            return None
        self._withdraw(chain.folder, ALL_OF_A_CASE - {task.owner.stage})
        if outcome.error:  # pytest has not judged it, so no mark of the test's excuses it.
            return replace(decide(Findings(error=self._stage_error(task, outcome.error))), log=self._log(task))
        result = _decode_result(outcome.report or b"")
        return replace(result, log=self._log(task), first_bad_pass=self.located(result.first_bad_pass))

    def of_model_task(self, task: Task, mistake: str | None = None) -> Result | None:
        """The error of a task that is for a whole model, or else of a mistake that was found in what it gave."""
        outcome, log = self._scheduler.outcomes.get(task), None
        if outcome and outcome.error:
            found, log = self._stage_error(task, outcome.error), self._log(task)
        elif mistake:
            found = StageError(task.owner.stage, mistake)
        else:
            return None
        self._withdraw(task.folder, ALL_OF_A_CASE)
        return replace(decide(Findings(error=found)), model=task.owner.model, dir=f"{BUILD}/{task.folder}", log=log)

    def written(self, result: Result, chain: Chain) -> Result:
        """Writes result.json. If that fails, the result is an error."""
        try:
            self._scheduler.folder.show_text(chain.folder, RESULT, {"result.json": as_file(result)})
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(self._workspace.root / result.dir / "result.json")
            if result.verdict != "error":
                return _named(decide(Findings(error=StageError(None, describe_os_error(error)))), chain)
        return result

    def _ending(self, chain: Chain) -> Result | None:
        outcomes, test = self._scheduler.outcomes, chain.setup.case.test
        if task := chain.tasks.get("pytest"):
            return self._of_pytest(chain, task)
        if not chain.tasks:
            self._withdraw(chain.folder, ALL_OF_A_CASE)
            return _decide(Findings(unsupported=test.unsupported if test else None), chain)
        planned = [stage for stage in chain.stages if not stage.on_request]
        for stage in planned:
            if (outcome := outcomes.get(task := chain.tasks[stage.name])) and outcome.error:
                self._withdraw(chain.folder, shown_by(PIPELINE.made_from(stage)))
                return self.of_crash(chain, task, outcome.error)
        if outcome is None or outcome.record is None:
            return None
        if test and not test.build:
            error = StageError("list", "the test raises after the others in its file, but not alone")
            return decide(Findings(error=error))
        if "check" in chain.tasks:
            log = f"{chain.tasks['execute'].folder}/{'board' if 'board' in chain.tasks else 'run'}.log"
            return replace(_decode_result(outcome.report or b""), log=f"{BUILD}/{log}")
        return self._known_to_be_wrong(chain) or (self._without_outputs(chain) if "execute" in chain.tasks else None)

    def _known_to_be_wrong(self, chain: Chain) -> Result | None:
        """`doit lower` runs no check, but it must not succeed if the compile stage has proved its own code wrong."""
        if chain.setup.build.lower.dialect.npu is None or "compile" not in chain.tasks:
            return None
        faults = _decode_faults(self._scheduler.read(chain.tasks["compile"], "compile.json") or b"{}").faults
        if not faults or "compiler" in (chain.setup.expect.waive or {}):
            return None
        return _decide(Findings(problems={"compiler": "; ".join(faults)}), chain)

    def _without_outputs(self, chain: Chain) -> Result | None:
        """`doit execute` checks nothing, but it must not succeed if the program gave no outputs."""
        report = self._scheduler.read(chain.tasks["execute"], "execute.json")
        executed = msgspec.json.decode(report or b"{}", type=Executed)
        faults: dict[Blame, str | None] = {"lowering": executed.reference_fault, "compiler": executed.compiled_fault}
        problems = {blame: fault for blame, fault in faults.items() if fault}
        return None if executed.ran_on else _decide(Findings(executed=executed, problems=problems), chain)

    def _stage_error(self, task: Task, error: ActionError, line: int | None = None) -> StageError:
        crash, stage = error.crash, task.owner.stage
        where = (crash and crash.where) or self._workspace.models[task.owner.model] + (f":{line}" if line else "")
        found = StageError(stage, f"{where}: {stage}: {error.message}", error.message)
        return replace(found, raised=crash.raised, mistake=crash.mistake) if crash else found

    def _log(self, task: Task) -> str | None:
        log = f"{BUILD}/{task.folder}/{task.layout.log_name}" if task.layout else None
        return log if log and os.path.exists(self._workspace.root / log) else None

    def _withdraw(self, folder: str, outdated: frozenset[str]) -> None:
        with contextlib.suppress(OSError):  # The disk may be full, and the result says what went wrong already.
            self._scheduler.folder.withdraw(folder, outdated)


def as_file(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _decide(found: Findings, chain: Chain) -> Result:
    test = chain.setup.case.test
    return decide(found, chain.setup.expect, test.assertions.xfail if test else None)


def _named(result: Result, chain: Chain) -> Result:
    setup = chain.setup
    result.model, result.case, result.target = setup.model, setup.case.name, setup.target.name
    result.dir, result.test = f"{BUILD}/{chain.folder}", setup.case.test.id if setup.case.test else None
    return result
