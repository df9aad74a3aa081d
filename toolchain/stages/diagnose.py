"""diagnose: the error of each layer, and the first bad layer or else the points at which to bisect for it."""

import math
import sys
from itertools import islice

from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs
from toolchain.data.samples import read_samples
from toolchain.engine.job import Job
from toolchain.fx import graphs
from toolchain.fx.cut_points import cut_points
from toolchain.search import first_bad_layer
from toolchain.spec.diagnosis import Diagnose, LayerErrors, SearchSpace
from toolchain.spec.result import VERDICT_FILE, Result
from toolchain.spec.stage_reports import Exported

# Layers that are exact would otherwise have no place on a chart.
_HIGHEST_DB = 120.0


def run(job: Job) -> None:
    params, exported = job.params(Diagnose), job.read_json("export.json", Exported)
    blame = job.read_json(VERDICT_FILE, Result).blame
    float_program = graphs.load_graph(job.inputs["graph.pt2"])
    quantized = graphs.load_graph(job.inputs["quantized.pt2"]) if "quantized.pt2" in job.inputs else None
    model = "quantized" if quantized else "float"
    pair = {"lowering": (model, "reference"), "compiler": ("reference", "compiled")}.get(str(blame), ("float", model))
    sample, worst_db = _worst_sample(job, *pair)
    # A call from the middle of a stream means nothing without the state that it met.
    if is_mid_stream := next(islice(read_samples(job.inputs["inputs.samples"]), sample, None)).continues:
        sample = 0
    inputs = next(islice(graphs.as_arguments(float_program, read_samples(job.inputs["inputs.samples"])), sample, None))

    measured = (
        first_bad_layer.distances(graphs.runnable(float_program), graphs.runnable(quantized), inputs, exported)
        if quantized
        else {}
    )
    bad_layer = search = None
    if blame == "quantization" and not is_mid_stream:
        # A case may fail on a stricter limit than the usual, or on a figure other than this one.
        least_db = max(params.expect.least_snr_db, worst_db + 0.01 if _is_stricter(params) else 0)
        bad_layer = first_bad_layer.first_bad_layer(measured, exported, least_db)
    elif blame in ("lowering", "compiler"):
        points = cut_points(graphs.runnable(quantized or float_program), exported)
        finite_db = None if worst_db == -math.inf else min(worst_db, sys.float_info.max)
        search = SearchSpace(blame == "compiler", sample, finite_db, exported.narrowest_float, points)
    snr_db = {name: round(max(-_HIGHEST_DB, min(measured[name].snr_db, _HIGHEST_DB)), 1) for name in measured}
    job.write_json("layers.json", LayerErrors(snr_db, bad_layer, search))


def _is_stricter(params: Diagnose) -> bool:
    return params.expect.min_cosine is not None or params.expect.max_relative_error is not None


def _worst_sample(job: Job, reference: str, actual: str) -> tuple[int, float]:
    if not {f"{reference}.npz", f"{actual}.npz"} <= job.inputs.keys():
        return 0, -math.inf
    samples = zip(*(Outputs(job.inputs[f"{name}.npz"]).samples() for name in (reference, actual)), strict=True)
    worst = [
        min(
            Distance.between(wanted, found, None).snr_db if wanted.shape == found.shape else -math.inf
            for wanted, found in zip(*sample, strict=False)
        )
        for sample in samples
    ]
    return worst.index(min(worst)), min(worst)
