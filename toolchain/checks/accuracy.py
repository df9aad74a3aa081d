"""Whether a version of the model gives the float model's answers: as a whole, for each sample, and in each part.

The quantized model and the program that ran are held to the same limits.
"""

from collections.abc import Iterator, Sequence

from toolchain.checks.chance import is_too_many
from toolchain.checks.classes import USUAL_TOP1_DROP, wrong_indices
from toolchain.checks.distance import Distance
from toolchain.checks.evidence import Evidence, Pair
from toolchain.checks.parts import wrong_part
from toolchain.checks.samples import wrong_samples
from toolchain.checks.streams import drift
from toolchain.spec.expect import Blame

# Two ways to round add their noise, which costs up to 3 dB. A greater loss is no longer quantization's.
_MOST_DB_LOST_TO_ROUNDING = 3.0


def quantization(evidence: Evidence) -> Iterator[str]:
    if evidence.quantized and (problems := list(_shortfalls(evidence, "quantized"))):
        yield from (*problems, *evidence.quantized.state_overflows)


def of_the_program(evidence: Evidence) -> Iterator[str]:
    if evidence.executed_version:
        yield from _shortfalls(evidence, "executed")


def blame_for_the_program(evidence: Evidence) -> Blame:
    """Names the step to blame when each step was within its own limit, and yet the program that ran falls short."""
    if not evidence.quantized:
        return "lowering"
    before, after = evidence.worst_db("quantization"), evidence.worst_db("overall")
    is_lost_later = after < before - _MOST_DB_LOST_TO_ROUNDING and not evidence.executed.differs_only_by_rounding
    return "lowering" if is_lost_later and "lowering" not in (evidence.expect.waive or {}) else "quantization"


def hidden_fault(distance: Distance, least_db: float, stream_lengths: Sequence[int] = ()) -> str | None:
    """Finds what is wrong with an output although it reaches `least_db` as a whole."""
    return wrong_part(distance.pairs(), least_db) or wrong_samples(distance, least_db, stream_lengths)


def reached_db(distance: Distance, stream_lengths: Sequence[int], lowest: float, highest: float) -> float:
    """The highest `min_snr_db` that an output would pass, to within a quarter of a decibel."""
    highest = max(lowest, min(highest, distance.snr_db))
    if not hidden_fault(distance, highest, stream_lengths):
        return highest
    while highest - lowest > 0.25:
        middle = (lowest + highest) / 2
        lowest, highest = (lowest, middle) if hidden_fault(distance, middle, stream_lengths) else (middle, highest)
    return lowest


def unmeasured(evidence: Evidence) -> str | None:
    """Says why the figures of a quantized model tell nothing about other inputs."""
    exported, quantized = evidence.exported, evidence.quantized
    if not (quantized and quantized.quantize_nodes) or exported.unseen_samples:
        return None
    if exported.has_own_held_out:
        return "most of the held-out samples are calibration samples too"
    return "the example inputs are the only data" if exported.calibrated_on_example else "there is no sample to spare"


def _shortfalls(evidence: Evidence, name: str) -> Iterator[str]:
    version = evidence.versions[name]
    yield from on_the_task(evidence, name)
    yield from drift(evidence, name)
    for pair in evidence.compare("quantization" if name == "quantized" else "overall", "float", version):
        for shortfall in _of_one_output(pair, evidence):
            yield evidence.failed(f"the {name} model's {pair.name} has {shortfall}")


def _of_one_output(pair: Pair, evidence: Evidence) -> Iterator[str]:
    expect, exported, distance = evidence.expect, evidence.exported, pair.distance
    if pair.position in exported.index_outputs:
        # One example cannot be asked for a percentage, and `on_the_task` holds the first output to it.
        if pair.held_out or not evidence.outputs["float"].has_held_out:
            yield from filter(None, [wrong_indices(distance.pairs(), expect.min_top1_agreement)])
        return
    least_db = expect.least_snr_db
    if distance.snr_db < least_db:
        uncalibrated = pair.held_out and evidence.quantized and exported.calibrated_on_example
        cause = "; the example inputs were the only calibration data" if uncalibrated else ""
        yield f"{distance.snr_db:.1f} dB against float, below {least_db:g} dB{cause}"
    elif fault := hidden_fault(distance, least_db, exported.stream_lengths if pair.held_out else ()):
        yield fault
    if expect.max_relative_error is not None and distance.relative_error > expect.max_relative_error:
        yield f"a relative error of {distance.relative_error:.4g}, above {expect.max_relative_error:g}"
    if expect.min_cosine is not None and distance.cosine < expect.min_cosine:
        yield f"a cosine of {distance.cosine:.6g} against float, below {expect.min_cosine:g}"


def on_the_task(evidence: Evidence, name: str) -> Iterator[str]:
    allowed, top1, total = evidence.expect.max_top1_drop, evidence.top1, evidence.labelled
    if name in top1 and (least := evidence.expect.min_top1) is not None and top1[name] < least:
        yield f"the {name} model's top-1 is {top1[name]:g}%, below {least:g}%"
    if name in top1 and "float" in top1:
        drop, fell = top1["float"] - top1[name], f"the {name} model's top-1 is {top1[name]:g}%"
        lost = round(drop * total / 100)
        if allowed is None and lost > 1 and is_too_many(lost, total, USUAL_TOP1_DROP):
            yield f"{fell}, where float's is {top1['float']:g}%: it fell by {lost} of {total} answers"
        if allowed is not None and drop > allowed + 1e-9:
            yield f"{fell}, over {allowed:g} below float's {top1['float']:g}%"
    least = evidence.expect.min_top1_agreement
    if least is not None and (share := evidence.top1_agreement.get(name, 0)) < least:
        yield f"the {name} model has float's top class for {share:g}% of the held-out data, below {least:g}%"
    allowed, scores = evidence.expect.max_metric_drop, evidence.metric
    if allowed is not None and name in scores and scores["float"] - scores[name] > allowed + 1e-9:
        yield f"the {name} model's metric is {scores[name]:g}, over {allowed:g} below float's {scores['float']:g}"
