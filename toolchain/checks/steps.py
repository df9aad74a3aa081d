"""Comparisons between neighbouring versions of the model, so that the first to fail names its step."""

from collections.abc import Iterator

from toolchain.checks.distance import Distance
from toolchain.checks.evidence import Evidence
from toolchain.checks.samples import wrong_ordinary_sample

LOWERING_DB = 30.0
FLOAT_TOLERANCE = {None: 1e-3, "float16": 4e-3, "bfloat16": 2e-2}
_REWRITE_TOLERANCE = {None: 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def rewrite(evidence: Evidence) -> Iterator[str]:
    """`adapted` is the model after the rewrites for one NPU, which come on top of those for all."""
    if evidence.quantized and evidence.quantized.unrounded_fault:
        yield evidence.quantized.unrounded_fault
    if (version := next((name for name in ("adapted", "rewritten") if name in evidence.outputs), None)) is None:
        return
    for_the_npu = evidence.quantized.rewrites if evidence.quantized and version == "adapted" else ()
    tolerance = _REWRITE_TOLERANCE[evidence.exported.narrowest_float]
    names = ", ".join(sorted({applied.name for applied in (*evidence.rewritten.applied, *for_the_npu)}))
    for pair in evidence.compare("rewrite", "float", version):
        # Against the whole output: a sum in another order moves its small values by more than their own share.
        if pair.distance.relative_error > (tolerance if pair.distance.is_float else 0):
            difference = pair.distance.describe(pair.distance.outliers())
            yield evidence.failed(
                f"{names} changed {pair.name}: {difference}; `rewrites = false` in the target avoids it"
            )


def lowering(evidence: Evidence) -> Iterator[str]:
    if names := ", ".join(evidence.lowered.state_without_start):
        problem = f"the program lacks the start value of {names}, so a board starts with whatever is in RAM"
        yield f"{problem}; `rewrites = true` stores it"
    if fault := evidence.executed.reference_fault:
        yield fault
    elif "reference" in evidence.outputs:
        model = _model_to_match(evidence)
        for pair in evidence.compare("lowering", model, "reference"):
            if difference := _against_model(pair.distance, evidence):
                yield evidence.failed(f"the lowered program's {pair.name} differs from the {model} model: {difference}")


def compiler(evidence: Evidence) -> Iterator[str]:
    if fault := evidence.executed.compiled_fault:
        yield fault
    yield from evidence.compiled.faults
    if "compiled" in evidence.outputs:
        yield from evidence.compiled.doubts
        yield from (against_reference if "reference" in evidence.outputs else compiled_against_model)(evidence)


def compiled_against_model(evidence: Evidence) -> Iterator[str]:
    model = _model_to_match(evidence)
    for pair in evidence.compare("compiler", model, "compiled"):
        if difference := _against_model(pair.distance, evidence):
            yield evidence.failed(f"the compiled program's {pair.name} differs from the {model} model: {difference}")


def against_reference(evidence: Evidence, least_atol: float = 0, least_rtol: float = 0) -> Iterator[str]:
    """Integers must be equal. Floats get a tolerance, since a GPU sums in an order of its own."""
    atol, rtol = _float_tolerances(evidence)
    for pair in evidence.compare("compiler", "reference", "compiled"):
        distance = pair.distance
        if distance.grid or not distance.is_float:
            outliers = distance.outliers(steps=1e-9)
        else:
            outliers = distance.outliers(max(atol, least_atol), max(rtol, least_rtol))
        if outliers:
            difference = distance.describe(outliers)
            yield evidence.failed(
                f"the compiled program's {pair.name} differs from the TOSA reference model: {difference}"
            )


def _model_to_match(evidence: Evidence) -> str:
    return "quantized" if evidence.quantized and evidence.expect.against != "float" else "float"


def _float_tolerances(evidence: Evidence) -> tuple[float, float]:
    default, expect = FLOAT_TOLERANCE[evidence.exported.narrowest_float], evidence.expect
    return (default if expect.atol is None else expect.atol), (default if expect.rtol is None else expect.rtol)


def _against_model(distance: Distance, evidence: Evidence) -> str | None:
    expect = evidence.expect
    stated = expect.atol is not None or expect.rtol is not None or (expect.steps is not None and distance.grid)
    if stated and (distance.grid or not distance.is_float):
        outliers = distance.outliers(expect.atol or 0, expect.rtol or 0, expect.steps or 0)
    elif distance.grid:
        outliers = distance.outliers(steps=1)
    else:
        outliers = distance.outliers(*_float_tolerances(evidence)) if distance.is_float else distance.outliers()
    # Rounding apart by a step in one layer can grow in the next, so a deep network is judged as a whole, or by layer.
    if not stated and evidence.executed.differs_only_by_rounding and expect.against != "float":
        return None
    has_integer_layers = evidence.quantized is not None and evidence.quantized.quantize_nodes > 0
    if not stated and has_integer_layers and distance.is_float and distance.snr_db >= LOWERING_DB:
        return wrong_ordinary_sample(distance, LOWERING_DB) if outliers else None
    return distance.describe(outliers) if outliers else None
