"""Names the first bad layer of a build that has been checked, in the way that suits the check to blame."""

import math
import sys

from toolchain.checks.distance import shown_db
from toolchain.checks.outputs import Outputs
from toolchain.engine.job import Job
from toolchain.fx import graphs
from toolchain.fx.cut_points import cut_points
from toolchain.program import Program
from toolchain.search import first_bad_layer
from toolchain.search.lowered_program import LoweredProgram
from toolchain.search.miscompiled_layer import MiscompiledLayer
from toolchain.search.worst_samples import calls_up_to, worst_samples
from toolchain.spec.diagnosis import Diagnose, LayerErrors, SearchSpace, Suspect
from toolchain.spec.result import VERDICT_FILE, Result
from toolchain.spec.stage_reports import Compiled, Executed, Exported, Lowered

# The search compiles parts of a delegate. This is how much they may add up to, as a multiple of the whole.
_MOST_COMPILING = 3.0


class Diagnosing:
    def __init__(self, job: Job, params: Diagnose) -> None:
        self._job, self._params = job, params
        self._exported = job.read_json("export.json", Exported)
        self._layers = {layer.node: layer for layer in self._exported.layers}
        self._graph = "quantized.pt2" if "quantized.pt2" in job.inputs else "graph.pt2"

    def layer_errors(self) -> LayerErrors:
        job, exported, blame = self._job, self._exported, self._job.read_json(VERDICT_FILE, Result).blame
        float_program = graphs.load_graph(job.inputs["graph.pt2"])
        quantized = graphs.load_graph(job.inputs["quantized.pt2"]) if "quantized.pt2" in job.inputs else None
        model = "quantized" if quantized else "float"
        pairs = {"lowering": (model, "reference"), "compiler": ("reference", "compiled")}
        worst, worst_db = self._worst_sample(*pairs.get(str(blame), ("float", model)))
        # A call from the middle of a stream means nothing without the state that it met.
        sample = 0 if sum(1 for _ in calls_up_to(job.inputs["inputs.samples"], worst)) > 1 else worst
        (inputs,) = graphs.as_arguments(float_program, calls_up_to(job.inputs["inputs.samples"], sample))

        measured = {}
        if quantized:
            models = graphs.runnable(float_program), graphs.runnable(quantized)
            measured = first_bad_layer.distances(*models, inputs, exported)
        snr_db = {name: shown_db(measured[name].snr_db) for name in measured}
        if blame == "quantization" and sample == worst:
            # A case may fail on a stricter limit than the usual, or on a figure other than this one.
            expect = self._params.expect
            is_stricter = expect.min_cosine is not None or expect.max_relative_error is not None
            least_db = max(expect.least_snr_db, worst_db + 0.01 if is_stricter else 0)
            return LayerErrors(snr_db, first_bad_layer.first_bad_layer(measured, exported, least_db))
        if blame not in pairs:
            return LayerErrors(snr_db)
        points = cut_points(graphs.runnable(quantized or float_program), exported)
        finite_db = None if worst_db == -math.inf else min(worst_db, sys.float_info.max)
        suspect = None
        if "reference.npz" in job.inputs:
            lowered = LoweredProgram(job, self._graph, Outputs(job.inputs["reference.npz"]))
            suspect = (
                self._miscompiled(lowered, worst) if blame == "compiler" else self._lowered_wrongly(lowered, sample)
            )
        search = SearchSpace(blame == "compiler", sample, finite_db, exported.narrowest_float, points)
        return LayerErrors(snr_db, None, search, suspect)

    def _worst_sample(self, reference: str, actual: str) -> tuple[int, float]:
        if not {f"{reference}.npz", f"{actual}.npz"} <= self._job.inputs.keys():
            return 0, -math.inf
        samples, snr_db = worst_samples(*(Outputs(self._job.inputs[f"{name}.npz"]) for name in (reference, actual)))
        return samples[0], snr_db

    def _lowered_wrongly(self, lowered: LoweredProgram, sample: int) -> Suspect | None:
        name, distance = lowered.first_bad_layer(sample, self._exported.narrowest_float) or ("", None)
        if name not in self._layers:
            return None
        figures = distance.describe(distance.outliers(steps=1e-9)) if distance else "the program lacks its result"
        return Suspect(self._layers[name], f"on the same inputs, {figures}")

    def _miscompiled(self, lowered: LoweredProgram, worst: int) -> Suspect | None:
        job, params = self._job, self._params.compile
        if params is None:
            return None
        sample = job.read_json("execute.json", Executed).differing_sample
        tosas, payloads = (Program(job.inputs[name].read_bytes()).payloads for name in ("skeleton.pte", "model.pte"))
        compiled, origins = job.read_json("compile.json", Compiled), job.read_json("lower.json", Lowered).origins
        for number, values in lowered.inside(worst if sample is None else sample):
            own = [workaround for workaround in compiled.workarounds if workaround.delegate == number]
            search = MiscompiledLayer(tosas[number], values, params, own)
            if search.is_wrong(payloads[number], compiled.costs[number].fast_scratch_bytes):
                names = (origins[number].get(tensor) for tensor in search.tensors(_MOST_COMPILING))
                name = next((name for name in names if name in self._layers), None)
                return (
                    Suspect(self._layers[name], "its compiled code is the first to differ from its TOSA")
                    if name
                    else None
                )
        return None
