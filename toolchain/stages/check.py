"""check: the evidence to a verdict. It names no model, case or target, so equal builds share it."""

import contextlib
from collections.abc import Callable, Iterator

from toolchain.engine.job import Job
from toolchain.spec.arm_test import Xfail
from toolchain.spec.expect import Blame, ExpectedFailure
from toolchain.spec.result import VERDICT_FILE, Result
from toolchain.stages.checks import accuracy, arm_test
from toolchain.stages.checks.budget import budget
from toolchain.stages.checks.evidence import Evidence, MismatchError
from toolchain.stages.checks.placement import placement

Checks = dict[Blame, Callable[[Evidence], Iterator[str]]]

# In the order in which they take the blame.
CHECKS: Checks = {
    "rewrite": accuracy.rewrite,
    "quantization": accuracy.quantization,
    "lowering": accuracy.lowering,
    "compiler": accuracy.compiler,
    "placement": placement,
    "budget": budget,
}
RECORDED_CHECKS: Checks = {
    "quantization": arm_test.quantization,
    "lowering": arm_test.lowering,
    "compiler": arm_test.compiler,
    "placement": arm_test.placement,
}


def run(job: Job) -> None:
    evidence = Evidence(job)
    waived = evidence.expect.waive or {}
    assertions = evidence.check.assertions
    checks = CHECKS if assertions is None else RECORDED_CHECKS
    found = {blame: _problems(check, evidence) for blame, check in checks.items()}
    failures = {blame: "; ".join(problems) for blame, problems in found.items() if problems and blame not in waived}
    if version := evidence.executed_version:
        with contextlib.suppress(MismatchError):  # One of the checks has said so.
            list(evidence.compare("overall", "float", version))
    quantized = evidence.quantized
    result = Result(
        verdict="pass",
        ran_on=evidence.executed.ran_on,
        delegates=evidence.lowered.delegates,
        cpu_ops=sorted({fallback.operator for fallback in evidence.lowered.fallbacks}),
        fallbacks=list(evidence.lowered.fallbacks),
        cycles=evidence.cycles,
        measured_cycles=evidence.executed.measured_cycles,
        ram_bytes=evidence.ram_bytes,
        flash_bytes=evidence.flash_bytes,
        rewrites=[*evidence.rewritten.applied, *(quantized.rewrites if quantized else ())],
        waived=waived,
        top1=evidence.top1,
        warnings=list(quantized.warnings if quantized else ()),
        cost=evidence.cost,
        budget=evidence.check.limits,
        ports=evidence.ports,
        comparisons=evidence.comparisons,
    )
    _decide(result, failures, evidence)
    if assertions and assertions.xfail:
        _apply_xfail(result, assertions.xfail)
    job.cacheable = result.verdict != "not-run"
    job.write_json(VERDICT_FILE, result)


def _problems(check: Callable[[Evidence], Iterator[str]], evidence: Evidence) -> list[str]:
    try:
        return list(check(evidence))
    except MismatchError as mismatch:
        return [str(mismatch)]


def _apply_xfail(result: Result, xfail: Xfail) -> None:
    # The harness searches a graph's code with FileCheck, which raises RuntimeError; its other checks assert.
    raised = ("AssertionError", "Exception", *(["RuntimeError"] if result.blame == "placement" else []))
    if result.verdict == "fail" and xfail.allows(raised):
        result.verdict, result.message = "expected-failure", f"{xfail.reason} ({result.message})"
    elif result.verdict == "pass" and xfail.strict:
        result.verdict, result.message = "fail", f"passed, but is marked as a strict xfail ({xfail.reason})"


def _decide(result: Result, failures: dict[Blame, str], evidence: Evidence) -> None:
    expected: ExpectedFailure | None = evidence.expect.fails
    executed = evidence.executed
    if expected and expected.blame in failures and len(failures) > 1:
        del failures[expected.blame]  # A known fault must not hide a new one behind it.
    if failures:
        result.blame, result.message = next(iter(failures.items()))
        result.verdict = "expected-failure" if expected and expected.blame == result.blame else "fail"
        if expected and result.verdict == "expected-failure":
            result.message = f"{expected.reason} ({result.message})"
    elif executed.not_run:
        result.verdict, result.reason, result.message = "not-run", executed.not_run.reason, executed.not_run.message
    elif executed.ran_on is None:  # Waiving a check does not turn a program that never finished into a pass.
        result.verdict, result.blame = "fail", "compiler" if executed.compiled_fault else "lowering"
        result.message = executed.compiled_fault or executed.reference_fault or ""
    elif expected:
        result.verdict, result.blame = "fail", expected.blame
        result.message = f"passed, but is declared to fail ({expected.reason}); remove `fails`"
