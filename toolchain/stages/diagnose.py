"""diagnose: the error of each layer, and for a failed comparison the layer at which the values first part."""

import math
from itertools import islice
from typing import Any

from torch.export import ExportedProgram

from toolchain.engine.job import Job
from toolchain.spec.diagnosis import DIAGNOSIS_FILE, BadLayer, Diagnose, Diagnosis
from toolchain.spec.result import VERDICT_FILE, Result
from toolchain.spec.stage_reports import Exported
from toolchain.stages.checks.accuracy import FLOAT_TOLERANCE, LOWERING_DB, QUANTIZATION_DB
from toolchain.stages.checks.distance import Distance
from toolchain.stages.common import graphs
from toolchain.stages.common.arrays import load_outputs
from toolchain.stages.common.samples import read_samples
from toolchain.stages.diagnosis import quantization
from toolchain.stages.diagnosis.bisection import Bisection

# Layers that are exact would otherwise have no place on a chart.
_HIGHEST_DB = 120.0
_MARGIN_DB = 3


def run(job: Job) -> None:
    recipe, exported = job.params(Diagnose), job.read_json("export.json", Exported)
    blame = job.read_json(VERDICT_FILE, Result).blame
    float_program = graphs.load_graph(job.inputs["graph.pt2"])
    quantized = graphs.load_graph(job.inputs["quantized.pt2"]) if "quantized.pt2" in job.inputs else None
    model = "quantized" if quantized else "float"
    pair = {"lowering": (model, "reference"), "compiler": ("reference", "compiled")}.get(str(blame), ("float", model))
    sample, worst_db = _worst_sample(job, *pair)
    inputs = next(islice(graphs.as_arguments(float_program, read_samples(job.inputs["inputs.samples"])), sample, None))

    measured = (
        quantization.distances(graphs.runnable(float_program), graphs.runnable(quantized), inputs, exported)
        if quantized
        else {}
    )
    bad_layer = None
    if blame == "quantization":
        # A case may fail on a stricter limit than the usual, or on a figure other than this one.
        least_db = max(recipe.expect.min_snr_db or QUANTIZATION_DB, worst_db + 0.01 if _is_stricter(recipe) else 0)
        bad_layer = quantization.first_bad_layer(measured, exported, least_db)
    elif blame in ("lowering", "compiler"):
        bad_layer = _bisect(job, quantized or float_program, inputs, blame == "compiler", worst_db)
    snr_db = {name: round(max(-_HIGHEST_DB, min(one.snr_db, _HIGHEST_DB)), 1) for name, one in measured.items()}
    job.write_json(DIAGNOSIS_FILE, Diagnosis(first_bad_layer=bad_layer, snr_db=snr_db))


def _is_stricter(recipe: Diagnose) -> bool:
    return recipe.expect.min_cosine is not None or recipe.expect.max_relative_error is not None


def _worst_sample(job: Job, reference: str, actual: str) -> tuple[int, float]:
    if not {f"{reference}.npz", f"{actual}.npz"} <= job.inputs.keys():
        return 0, -math.inf
    samples = zip(*(load_outputs(job.inputs[f"{name}.npz"]) for name in (reference, actual)), strict=True)
    worst = [
        min(Distance(a, b, None).snr_db if a.shape == b.shape else -math.inf for a, b in zip(*sample, strict=False))
        for sample in samples
    ]
    return worst.index(min(worst)), min(worst)


def _bisect(
    job: Job, program: ExportedProgram, inputs: tuple[Any, ...], compiled: bool, worst_db: float
) -> BadLayer | None:
    recipe, exported = job.params(Diagnose), job.read_json("export.json", Exported)
    tolerance = FLOAT_TOLERANCE[exported.narrowest_float]

    def is_bad(distance: Distance) -> bool:
        if distance.grid is None:
            return bool(distance.outliers(tolerance, tolerance) if distance.is_float else distance.outliers())
        if compiled:
            return bool(distance.outliers(steps=1e-9))
        return bool(distance.outliers(steps=1)) and distance.snr_db < max(LOWERING_DB, worst_db + _MARGIN_DB)

    found = Bisection(job, program, inputs, compiled=compiled).first_bad(is_bad)
    if found is None:
        return None
    layer, distance = next(one for one in exported.layers if one.node == found[0]), found[1]
    figures = distance.describe(distance.outliers(steps=1e-9)) if distance else "the program faults"
    avoid = f'leave "{layer.module}" in float' if layer.module and recipe.build.quantize else "write it another way"
    if compiled and recipe.execute.runner == "vulkan":
        remedy = f"the fault is in the converter, a shader or the driver; {avoid}, and report it"
    elif compiled:
        remedy = f"see Vela's known faults in docs/simulator.md; try another MAC count or memory mode, or {avoid}"
    elif not recipe.build.rewrites:
        remedy = f"ExecuTorch lowers it wrongly; `rewrites = true` cures the faults that we know, or else {avoid}"
    else:
        remedy = f"ExecuTorch lowers it wrongly or too coarsely; try 16a8w, or {avoid}"
    return BadLayer(layer.node, layer.operator, layer.module, f"with the model cut off here, {figures}", remedy)
