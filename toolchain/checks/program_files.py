"""The checks of a .tflite or a .pte, whose reference is TFLite's kernels, the user's expected outputs, or labels."""

from collections.abc import Iterator

from toolchain.checks.accuracy import hidden_fault, on_the_task
from toolchain.checks.evidence import Evidence
from toolchain.spec.stage_reports import NotRun

NOTHING_TO_JUDGE_BY = NotRun(
    "no-reference", "it ran, but nothing says whether rightly; name it in a Case with `expected` outputs or `labels`"
)


def compiler(evidence: Evidence) -> Iterator[str]:
    """Integers must be equal. Expected floats may be those of the model before it was quantized."""
    yield from filter(None, (evidence.executed.compiled_fault, *evidence.compiled.faults))
    if "compiled" not in evidence.outputs:
        return
    yield from evidence.compiled.doubts
    expect, is_given = evidence.expect, evidence.exported.has_expected_outputs
    source = "the expected outputs" if is_given else "TFLite's reference kernels"
    for pair in evidence.compare("overall", "float", "compiled"):
        distance, problem = pair.distance, None
        if distance.is_float and expect.atol is None and expect.rtol is None and (is_given or expect.steps):
            is_far = distance.snr_db < expect.least_snr_db
            problem = distance.describe(distance.outliers()) if is_far else hidden_fault(distance, expect.least_snr_db)
        elif outliers := distance.outliers((expect.atol or 0) + (expect.steps or 0), expect.rtol or 0):
            problem = distance.describe(outliers)
        if problem:
            yield evidence.failed(f"the compiled program's {pair.name} differs from {source}: {problem}")


def on_the_labels(evidence: Evidence) -> Iterator[str]:
    """With no other reference, it must come at least halfway from guessing to being always right."""
    if evidence.executed_version:
        yield from on_the_task(evidence, "executed")
    found, least = evidence.top1.get("executed"), evidence.expect.min_top1
    if found is not None and least is None and "float" not in evidence.outputs:
        least = (100 + 100 / evidence.exported.scores.classes) / 2
        if found < least:
            yield f"its top-1 is {found:g}%, below {least:.0f}%; if the network is no better, give the Case a min_top1"
