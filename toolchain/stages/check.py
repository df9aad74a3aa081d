"""check: the evidence to a verdict. It names no model, case or target, so equal builds share it."""

import contextlib
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from toolchain.checks import accuracy, arm_test, program_files, steps
from toolchain.checks.budget import budget
from toolchain.checks.evidence import Evidence, MismatchError
from toolchain.checks.non_finite import count_and_warnings, non_finite
from toolchain.checks.placement import placement
from toolchain.checks.streams import errors_over_time, state
from toolchain.engine.job import Job
from toolchain.spec.expect import Blame
from toolchain.spec.result import VERDICT_FILE, Saving, totals_of
from toolchain.spec.stage_reports import AppliedOptimization, AppliedRewrite, AppliedWorkaround
from toolchain.verdicts import Findings, decide

Checks = dict[Blame, Callable[[Evidence], Iterator[str]]]

# In the order in which they take the blame.
CHECKS: Checks = {
    "non-finite": non_finite,
    "rewrite": steps.rewrite,
    "quantization": accuracy.quantization,
    "lowering": steps.lowering,
    "compiler": steps.compiler,
    "state": state,
    "placement": placement,
    "budget": budget,
}
ARM_TEST_CHECKS: Checks = {
    "quantization": arm_test.quantization,
    "lowering": arm_test.lowering,
    "compiler": arm_test.compiler,
    "placement": arm_test.placement,
}
FILE_CHECKS: Checks = {
    "compiler": program_files.compiler,
    "quantization": program_files.on_the_labels,
    "placement": placement,
    "budget": budget,
}


def run(job: Job) -> None:
    evidence = Evidence(job)
    assertions = evidence.check.assertions
    checks = FILE_CHECKS if evidence.check.is_file else CHECKS if assertions is None else ARM_TEST_CHECKS
    found = {blame: _problems(check, evidence) for blame, check in checks.items()}
    if checks is CHECKS:
        _judge_the_program(evidence, found)
    problems = {blame: "; ".join(problems) for blame, problems in found.items() if problems}
    executed = evidence.executed
    if evidence.check.is_file and executed.ran_on and "float" not in evidence.outputs and not evidence.labelled:
        executed = replace(executed, not_run=program_files.NOTHING_TO_JUDGE_BY)
    findings = Findings(executed=executed, problems=problems)
    streams = []
    if version := evidence.executed_version:
        with contextlib.suppress(MismatchError):  # One of the checks has said so.
            if assertions is not None:
                list(evidence.compare("overall", "float", version))  # For the result's figures.
            streams = list(errors_over_time(evidence, "executed"))
    quantized, allowed = evidence.quantized, evidence.expect.max_metric_drop
    non_finite_values, warnings = count_and_warnings(evidence) if assertions is None else (0, [])
    waived = evidence.expect.waive or {}
    result = replace(
        decide(findings, evidence.expect, assertions.xfail if assertions else None),
        ran_on=evidence.executed.ran_on,
        delegates=evidence.lowered.delegates,
        cpu_ops=sorted({fallback.operator for fallback in evidence.lowered.fallbacks}),
        fallbacks=list(evidence.lowered.fallbacks),
        measured_cycles=evidence.executed.measured_cycles,
        rewrites=[*evidence.rewritten.applied, *(quantized.rewrites if quantized else ()), *evidence.lowered.rewrites],
        workarounds=[AppliedRewrite(one.name, _node(one, evidence)) for one in evidence.compiled.workarounds],
        optimizations=[
            Saving(one.name, _node(one, evidence), one.cycles_saved) for one in evidence.compiled.optimizations
        ],
        waived=waived,
        unseen_samples=evidence.exported.unseen_samples,
        unmeasured=None if assertions or "quantization" in waived else accuracy.unmeasured(evidence),
        streams=streams,
        top1=evidence.top1,
        top1_agreement=evidence.top1_agreement.get("executed"),
        metric=evidence.metric | ({"max_drop": allowed} if evidence.metric and allowed is not None else {}),
        non_finite=non_finite_values,
        warnings=[*evidence.exported.warnings, *warnings, *(quantized.warnings if quantized else ())],
        cost=evidence.cost,
        budget=evidence.check.limits,
        ports=evidence.ports,
        comparisons=evidence.comparisons,
        cpu_steps=list(use.steps) if (use := evidence.executed.cpu_use) else [],
        **totals_of(evidence.cost),
    )
    job.cacheable = result.verdict != "not-run"
    job.write_json(VERDICT_FILE, result)


def _node(applied: AppliedWorkaround | AppliedOptimization, evidence: Evidence) -> str:
    return evidence.lowered.origins[applied.delegate].get(applied.tensor, applied.tensor)


def _judge_the_program(evidence: Evidence, found: dict[Blame, list[str]]) -> None:
    """Holds what ran to the case's accuracy. That is news only if no step has failed already."""
    shortfalls, waived = _problems(accuracy.of_the_program, evidence), evidence.expect.waive or {}
    has_failed = any(
        found[blame] for blame in ("rewrite", "quantization", "lowering", "compiler") if blame not in waived
    )
    if "quantization" not in waived and not has_failed:
        found[accuracy.blame_for_the_program(evidence)] += shortfalls


def _problems(check: Callable[[Evidence], Iterator[str]], evidence: Evidence) -> list[str]:
    try:
        return list(check(evidence))
    except MismatchError as mismatch:
        return [str(mismatch)]
