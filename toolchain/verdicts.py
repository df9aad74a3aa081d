"""The one function that turns evidence into a verdict.

The check stage calls it with all that the checks found. Planning calls it for a build that ended sooner: one that
was skipped, that crashed, or that was asked to go only as far as `compile` or `execute`.
"""

from typing import Literal

from msgspec import Struct

from toolchain.spec.arm_test import Xfail
from toolchain.spec.errors import BadPass, Mistake
from toolchain.spec.expect import Blame, Expect, ExpectedFailure
from toolchain.spec.result import Result
from toolchain.spec.stage_reports import Executed

PENDING = Result(verdict="not-run")
"""For the firmware that a board is about to run."""
PytestOutcome = Literal["passed", "failed", "xfailed", "skipped", "lacks a tool"]


class StageError(Struct, frozen=True):
    stage: str | None
    message: str
    cause: str | None = None
    raised: tuple[str, ...] = ()
    """The exception's class and its bases. It is empty after a signal, a time-out or a fault of the machine."""
    mistake: Mistake | None = None


class Findings(Struct, frozen=True, kw_only=True):
    unsupported: str | None = None
    """Why one of ExecuTorch's tests cannot be built."""
    error: StageError | None = None
    executed: Executed | None = None
    """A build that was to stop before `execute` has none, and has a verdict only if it has a problem."""
    problems: dict[Blame, str] = {}
    """What each check found, in the order in which they take the blame."""


def decide(found: Findings, expect: Expect | None = None, xfail: Xfail | None = None) -> Result:
    """Returns a result that holds only how it ended. There is no pass without a program that ran to its end."""
    expect = expect or Expect()
    if error := found.error:
        reason = _reason_to_expect(error, expect.fails, xfail)
        message = f"{reason} ({error.message})" if reason else error.message
        if not reason and expect.fails and expect.fails.stage == error.stage:
            message += "; this is not the failure that the case declares"
        return Result(
            verdict="expected-failure" if reason else "error", stage=error.stage, message=message, cause=error.cause
        )
    if found.unsupported:
        return Result(verdict="not-run", reason="unsupported", message=found.unsupported)
    if expect.skip is not None:
        return Result(verdict="skipped", message=expect.skip)
    result = _of_checks(found.executed, found.problems, expect)
    return _under_xfail(result, xfail) if xfail else result


def of_pytest(outcome: PytestOutcome, message: str = "", bad_pass: BadPass | None = None) -> Result:
    """For one of ExecuTorch's tests that pytest itself has run."""
    match outcome:
        case "passed":
            return Result(verdict="pass", ran_on="pytest")
        case "failed":
            return Result(verdict="fail", ran_on="pytest", message=message, first_bad_pass=bad_pass)
        case "lacks a tool":
            return Result(verdict="not-run", reason="missing-tool", message=message)
    return Result(verdict="expected-failure" if outcome == "xfailed" else "skipped", message=message)


def _reason_to_expect(error: StageError, expected: ExpectedFailure | None, xfail: Xfail | None) -> str | None:
    if not error.raised:  # A signal, a time-out or a fault of the machine says nothing about the case.
        return None
    if xfail:
        return xfail.reason if xfail.allows(error.raised) else None
    if expected is None or expected.stage != error.stage or error.mistake == "data":
        return None
    # A typo is excused only by the name of its very class, and not by one such as Exception.
    allowed = error.raised[:1] if error.mistake == "code" else (None, *error.raised)
    return expected.reason if expected.raises in allowed and (expected.match or "") in (error.cause or "") else None


def _of_checks(executed: Executed | None, problems: dict[Blame, str], expect: Expect) -> Result:
    expected, waived = expect.fails, expect.waive or {}
    failures = {blame: problem for blame, problem in problems.items() if blame not in waived}
    known = expected.blame if expected and expected.blame in failures else None
    if expected and known and (expected.match or "") not in failures[known]:
        known = None
    # A known fault must not hide a new one behind it, nor that the later checks had nothing to judge.
    if blame := next((blame for blame in failures if blame != known), None):
        return Result(verdict="fail", blame=blame, message=failures.pop(blame), other_failures=failures)
    if executed and executed.not_run:
        return Result(verdict="not-run", reason=executed.not_run.reason, message=executed.not_run.message)
    if expected and known:
        return Result(verdict="expected-failure", blame=known, message=f"{expected.reason} ({failures[known]})")
    assert executed is not None
    if executed.ran_on is None:  # Waiving a check does not turn a program that never finished into a pass.
        blame = "compiler" if executed.compiled_fault else "lowering"
        return Result(verdict="fail", blame=blame, message=executed.compiled_fault or executed.reference_fault or "")
    if expected:
        message = f"passed, but is declared to fail ({expected.reason}); remove `fails`"
        return Result(verdict="fail", blame=expected.blame, message=message)
    return Result(verdict="pass")


def _under_xfail(result: Result, xfail: Xfail) -> Result:
    # The harness searches a graph's code with FileCheck, which raises RuntimeError; its other checks assert.
    raised = ("AssertionError", "Exception", *(["RuntimeError"] if result.blame == "placement" else []))
    if result.verdict == "fail" and xfail.allows(raised):
        return Result(verdict="expected-failure", blame=result.blame, message=f"{xfail.reason} ({result.message})")
    if result.verdict == "pass" and xfail.strict:
        return Result(verdict="fail", message=f"passed, but is marked as a strict xfail ({xfail.reason})")
    return result
