"""The assertions of one of ExecuTorch's Arm tests, by the rules of its harness."""

from collections.abc import Iterator

import numpy as np

from toolchain.checks import steps
from toolchain.checks.distance import Distance
from toolchain.checks.evidence import Evidence
from toolchain.spec.arm_test import Assertions, Likeness
from toolchain.spec.stage_reports import Grid

# The harness forgives this much relative error when the direction is nearly right.
_FORGIVEN_ERROR, _NEARLY_PARALLEL = 0.02, 0.98


def _asserted(evidence: Evidence) -> Assertions:
    assert evidence.check.assertions is not None
    return evidence.check.assertions


def quantization(evidence: Evidence) -> Iterator[str]:
    if "quantized" not in evidence.outputs:
        return
    for pair in evidence.compare("quantization", "float", "quantized"):
        for likeness in () if pair.held_out else _asserted(evidence).likeness:
            if problem := _unlike(pair.distance, likeness):
                yield evidence.failed(f"the quantized model's {pair.name} has {problem}")


def _unlike(found: Distance, limits: Likeness) -> str | None:
    grid = found.grid if limits.clean_reference else None
    reference = _cleaned(found.raw_reference, grid) if limits.clean_reference else found.raw_reference
    if not reference.any():
        return None
    distance = Distance.between(reference, found.raw_actual, grid)
    is_above_noise = np.linalg.norm(reference.astype(np.float64)) > max(
        1e-8, grid.scale * reference.size**0.5 if grid else 0
    )
    if is_above_noise and limits.max_relative_error is not None:
        forgiven = _FORGIVEN_ERROR if distance.cosine >= max(_NEARLY_PARALLEL, limits.min_cosine or 0) else 0
        if distance.relative_error - forgiven > limits.max_relative_error:
            return f"a relative error of {distance.relative_error:.4g}, above {limits.max_relative_error:g}"
    if limits.min_cosine is not None and distance.cosine < limits.min_cosine:
        return f"a cosine of {distance.cosine:.6g} against float, below {limits.min_cosine:g}"
    return None


def _cleaned(reference: np.ndarray, grid: Grid | None) -> np.ndarray:
    """Replaces what the grid cannot hold: values below one step, NaN and infinities."""
    if grid is None:
        return np.nan_to_num(reference)
    low, high = grid.real_range
    return np.nan_to_num(np.where(np.abs(reference) >= grid.scale, reference, 0), posinf=high, neginf=low)


def lowering(evidence: Evidence) -> Iterator[str]:
    if fault := evidence.executed.reference_fault:
        yield fault
    elif "reference" in evidence.outputs:
        list(evidence.compare("lowering", _model(evidence), "reference"))  # For the result's figures.
        yield from _too_far(evidence, "reference", "lowered")


def compiler(evidence: Evidence) -> Iterator[str]:
    closeness = _asserted(evidence).closeness
    atol = max((limits.atol for limits in closeness), default=0)
    rtol = max((limits.rtol for limits in closeness), default=0)
    if fault := evidence.executed.compiled_fault:
        yield fault
    elif "compiled" in evidence.outputs:
        if "reference" in evidence.outputs:
            yield from steps.against_reference(evidence, atol, rtol)
        elif not closeness:
            yield from steps.compiled_against_model(evidence)
        yield from _too_far(evidence, "compiled", "compiled")
    yield from evidence.compiled.faults


def _model(evidence: Evidence) -> str:
    return "quantized" if evidence.quantized else "float"


def _too_far(evidence: Evidence, version: str, called: str) -> Iterator[str]:
    model = _model(evidence)
    for limits in _asserted(evidence).closeness:
        for position, distance in enumerate(evidence.distances(model, version, limits.sample)):
            atol = limits.atol + (limits.steps * distance.grid.scale if distance.grid else 0)
            exact = distance.raw_actual.dtype == np.bool_
            if outliers := distance.outliers() if exact else distance.outliers(atol, limits.rtol):
                difference = distance.describe(outliers)
                yield f"the {called} program's output {position} differs from the {model} model: {difference}"


def placement(evidence: Evidence) -> Iterator[str]:
    asserted, quantized, lowered = _asserted(evidence), evidence.quantized, evidence.lowered
    code = {
        "converted": quantized.converted_code if quantized else "",
        "exported": (quantized or evidence.exported).code,
        "edge": lowered.edge_code,
        "lowered": lowered.code,
    }
    for wanted in asserted.occurrences:
        found = code[wanted.graph].count(wanted.text)
        if found == 0 if wanted.count is None else found != wanted.count:
            times = "at least once" if wanted.count is None else f"{wanted.count} times"
            yield f"expected {wanted.text} {times} in the {wanted.graph} graph, found it {found} times"
    for counted in asserted.tosa_counts:
        by_type = lowered.tosa_operators.get(counted.operator, {})
        found = sum(by_type.values()) if counted.dtype is None else by_type.get(counted.dtype, 0)
        if found != counted.count or (counted.dtype and not by_type):
            operator = f"{counted.operator} of type {counted.dtype}" if counted.dtype else counted.operator
            yield f"expected {counted.count} of the TOSA operator {operator}, found {found}"
    if (asserted.needs_delegate or asserted.tosa_counts) and lowered.delegates == 0:
        yield "nothing was delegated"
