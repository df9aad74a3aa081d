"""The four comparisons, each between neighbouring versions of the model, so that the first to fail names its step."""

from collections.abc import Iterator

from toolchain.checks.collapse import collapsed_part
from toolchain.checks.distance import Distance
from toolchain.checks.evidence import Evidence
from toolchain.checks.streams import drift

LOWERING_DB = 30.0
FLOAT_TOLERANCE = {None: 1e-3, "float16": 4e-3, "bfloat16": 2e-2}
_REWRITE_TOLERANCE = {None: 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def rewrite(evidence: Evidence) -> Iterator[str]:
    """`adapted` is the model after the rewrites for one NPU, which come on top of those for all."""
    if (version := next((one for one in ("adapted", "rewritten") if one in evidence.outputs), None)) is None:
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


def quantization(evidence: Evidence) -> Iterator[str]:
    if evidence.quantized and (problems := list(_quantization(evidence))):
        yield from (*problems, *evidence.quantized.state_overflows)


def _quantization(evidence: Evidence) -> Iterator[str]:
    expect = evidence.expect
    yield from _on_the_task(evidence, "quantized")
    least_db = expect.least_snr_db
    yield from drift(evidence, "float", "quantized", least_db)
    for pair in evidence.compare("quantization", "float", "quantized"):
        distance = pair.distance
        figures = f"the quantized model's {pair.name} has"
        if distance.snr_db < least_db:
            uncalibrated = pair.held_out and evidence.exported.calibrated_on_example
            cause = "; the example inputs were the only calibration data" if uncalibrated else ""
            yield evidence.failed(f"{figures} {distance.snr_db:.1f} dB against float, below {least_db:g} dB{cause}")
        elif part := collapsed_part(distance.pairs()):
            yield evidence.failed(f"{figures} {part}")
        if expect.max_relative_error is not None and distance.relative_error > expect.max_relative_error:
            yield evidence.failed(
                f"{figures} a relative error of {distance.relative_error:.4g}, above {expect.max_relative_error:g}"
            )
        if expect.min_cosine is not None and distance.cosine < expect.min_cosine:
            yield evidence.failed(
                f"{figures} a cosine of {distance.cosine:.6g} against float, below {expect.min_cosine:g}"
            )


def _on_the_task(evidence: Evidence, version: str) -> Iterator[str]:
    allowed, top1 = evidence.expect.max_top1_drop, evidence.top1
    if allowed is not None and version in top1 and top1["float"] - top1[version] > allowed + 1e-9:
        yield f"the {version} model's top-1 is {top1[version]:g}%, over {allowed:g} below float's {top1['float']:g}%"
    least = evidence.expect.min_top1_agreement
    if least is not None and (share := evidence.top1_agreement.get(version, least)) < least:
        yield f"the {version} model has float's top class for {share:g}% of the held-out data, below {least:g}%"
    allowed, scores = evidence.expect.max_metric_drop, evidence.metric
    if allowed is not None and version in scores and scores["float"] - scores[version] > allowed + 1e-9:
        yield f"the {version} model's metric is {scores[version]:g}, over {allowed:g} below float's {scores['float']:g}"


def lowering(evidence: Evidence) -> Iterator[str]:
    if names := ", ".join(evidence.lowered.state_without_start):
        problem = f"the program lacks the start value of {names}, so a board starts with whatever is in RAM"
        yield f"{problem}; `rewrites = true` stores it"
    if fault := evidence.executed.reference_fault:
        yield fault
    elif "reference" in evidence.outputs:
        yield from _on_the_task(evidence, "executed")
        model = _model_to_match(evidence)
        for pair in evidence.compare("lowering", model, "reference"):
            if difference := _against_model(pair.distance, evidence):
                yield evidence.failed(f"the lowered program's {pair.name} differs from the {model} model: {difference}")


def compiler(evidence: Evidence) -> Iterator[str]:
    if fault := evidence.executed.compiled_fault:
        yield fault
    if "compiled" not in evidence.outputs:
        return
    if "reference" not in evidence.outputs:
        model = _model_to_match(evidence)
        for pair in evidence.compare("compiler", model, "compiled"):
            if difference := _against_model(pair.distance, evidence):
                yield evidence.failed(
                    f"the compiled program's {pair.name} differs from the {model} model: {difference}"
                )
    else:
        yield from against_reference(evidence)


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
    # Rounding apart by a step in one layer can grow in the next, so a deep integer network is judged as a whole.
    has_integer_layers = evidence.quantized is not None and evidence.quantized.quantize_nodes > 0
    if not stated and has_integer_layers and distance.is_float and distance.snr_db >= LOWERING_DB:
        return None
    return distance.describe(outliers) if outliers else None
