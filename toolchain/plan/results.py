"""The outcomes of steps as results. Names are joined in here, so no cached verdict holds one."""

import contextlib
import os

import msgspec
from msgspec.structs import replace

from toolchain.config.workspace import BUILD
from toolchain.engine.cache.action import ActionError, Crash
from toolchain.engine.graph.step import Step
from toolchain.engine.workers.failures import describe_os_error
from toolchain.plan.annotations import annotated
from toolchain.plan.catalog import RESULT, after
from toolchain.plan.chains import Chain
from toolchain.plan.selector import Selector
from toolchain.plan.session import Goal, Session
from toolchain.spec.result import Result
from toolchain.spec.stage_reports import Executed

_decode_result = msgspec.json.Decoder(Result).decode


def results_of(goal: Goal, session: Session) -> list[Result]:
    """A chain that stops short of `check` has a result only if something went wrong; being built is not a pass."""
    results = model_errors(goal, session)
    outcomes = session.builder.outcomes
    for step in goal.steps:
        if step.stage.name == "wrappers" and step in outcomes and (error := outcomes[step].error):
            results.append(_error(step, error, session))
    for chain in goal.chains:
        if result := result_of(chain, goal.selector, session):
            results.append(result)
    return results


def result_of(chain: Chain, selector: Selector, session: Session) -> Result | None:
    if result := _chain_result(chain, selector, session):
        result.model, result.case, result.target = chain.model, chain.case.name, chain.target.name
        result.dir = f"{BUILD}/{chain.folder}"
        result.test = chain.case.test.id if chain.case.test else None
        if selector.last_stage == "check":
            _show(result, chain, session)
    return result


def model_errors(goal: Goal, session: Session) -> list[Result]:
    return [_model_error(model, session) for model, listing in goal.selection.listings.items() if listing is None]


def fails_the_run(result: Result, *, names_target: bool, strict: bool) -> bool:
    if result.verdict == "not-run":
        return strict or names_target or (result.reason == "unsupported" and result.test is None)
    return result.verdict in ("fail", "error")


def is_unreached(chain: Chain, session: Session) -> bool:
    outcomes = [session.builder.outcomes.get(step) for step in chain.steps.values()]
    return not any(one and one.error for one in outcomes) and not all(one and one.record for one in outcomes)


def _model_error(model: str, session: Session) -> Result:
    step = session.planner.list_step(model)
    if error := session.builder.outcomes[step].error:
        return _error(step, error, session)
    session.builder.folder.withdraw(model, after("list"))
    return Result(
        model=model, dir=f"{BUILD}/{model}", verdict="error", stage="list", message=session.misnamed_targets[model]
    )


def _error(step: Step, error: ActionError, session: Session, line: int | None = None) -> Result:
    model = session.planner.subjects[step][0]
    where = (error.crash and error.crash.where) or session.workspace.models[model] + (f":{line}" if line else "")
    log = f"{BUILD}/{step.folder}/{session.builder.folder.log_name(step)}"
    return Result(
        model=model,
        dir=f"{BUILD}/{step.folder}",
        verdict="error",
        stage=step.stage.name,
        message=f"{where}: {step.stage.name}: {error.message}",
        log=log if os.path.exists(session.workspace.root / log) else None,
    )


def _chain_result(chain: Chain, selector: Selector, session: Session) -> Result | None:
    if not chain.steps:
        session.builder.folder.withdraw(chain.folder, after("rewrite")[:-1])
        if chain.case.test and chain.case.test.unsupported:
            return Result(verdict="not-run", reason="unsupported", message=chain.case.test.unsupported)
        return Result(verdict="skipped", message=chain.expect.skip or "")
    outcomes = session.builder.outcomes
    # Elsewhere a diagnosis is an extra, whose failure is only a warning.
    asked_for = [step for stage, step in chain.extras.items() if stage == selector.product]
    for step in (*chain.steps.values(), *asked_for):
        if step in outcomes and (error := outcomes[step].error):
            return _crashed(chain, step, error, session)
    last = next(reversed(chain.steps.values()))
    if chain.case.test and not chain.case.test.build and last in outcomes:
        return Result(
            verdict="error", stage="list", message="the test raises after the others in its file, but not alone"
        )
    if last not in outcomes or outcomes[last].record is None:
        return None
    if report := outcomes[last].report:
        log = f"{BUILD}/{chain.steps['execute'].folder}/run.log"
        return annotated(replace(_decode_result(report), log=log), chain, session)
    return _unexecuted(last, chain, session) if selector.last_stage == "execute" else None


def _crashed(chain: Chain, step: Step, error: ActionError, session: Session) -> Result:
    with contextlib.suppress(OSError):
        session.builder.folder.withdraw(chain.folder, after(step.stage.name)[:-1])
    result = _error(step, error, session, chain.case.line)
    if step.folder == chain.folder and error.crash and not chain.case.test:
        result.message += f" (with {chain.target.shown_as})"
    if error.crash and (reason := _reason_to_expect(error.crash, step, chain)):
        result.verdict, result.message = "expected-failure", f"{reason} ({result.message})"
    return result


def _reason_to_expect(crash: Crash, step: Step, chain: Chain) -> str | None:
    if (expected := chain.expect.fails) and expected.stage == step.stage.name:
        return expected.reason
    # To pytest, a signal or a time-out is not a failure that xfail can excuse.
    xfail = chain.case.test and chain.case.test.assertions.xfail
    return xfail.reason if xfail and crash.raised and xfail.allows(crash.raised) else None


def _unexecuted(execute: Step, chain: Chain, session: Session) -> Result | None:
    """`execute` leaves judging to `check`, but `doit execute` must not succeed without outputs."""
    executed = msgspec.json.decode(session.builder.read(execute, "execute.json") or b"{}", type=Executed)
    if executed.ran_on:
        return None
    if executed.not_run:
        return Result(verdict="not-run", reason=executed.not_run.reason, message=executed.not_run.message)
    result = Result(verdict="fail", blame="compiler" if executed.compiled_fault else "lowering")
    result.message = executed.compiled_fault or executed.reference_fault or ""
    if chain.expect.fails and chain.expect.fails.blame:
        result.verdict = "expected-failure"
    return result


def _show(result: Result, chain: Chain, session: Session) -> None:
    text = msgspec.json.format(msgspec.json.encode(result)) + b"\n"
    try:
        session.builder.folder.show_text(chain.folder, RESULT, {"result.json": text})
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(session.workspace.root / result.dir / "result.json")
        if result.verdict != "error":
            result.verdict, result.blame, result.message = "error", None, describe_os_error(error)
