"""measure: the accuracy of one way to quantize a model. It saves no graph, and so is far quicker than `quantize`."""

import contextlib
import io

from toolchain.checks.accuracy import hidden_fault
from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs, paired, save_outputs
from toolchain.engine.job import Job
from toolchain.engine.workers.failures import root_cause, summarize
from toolchain.internals.speedups import tracing
from toolchain.spec.params import Quantize
from toolchain.spec.tuning import Feature, Measured
from toolchain.stages import rewrites
from toolchain.stages.common import graphs
from toolchain.stages.common.samples import evaluate, read_samples
from toolchain.stages.quantization.calibration import Calibration
from toolchain.stages.quantization.layers import layer_costs
from toolchain.stages.quantization.masks import has_mask
from toolchain.stages.quantization.rules import has_matmul
from toolchain.stages.quantization.tables import has_tables
from toolchain.stages.quantization.ties import rounding_ties_as_tosa
from toolchain.stages.quantize import quantize

_MOST_DB = 120.0


def run(job: Job) -> None:
    params, program = job.params(Quantize), graphs.load_graph(job.inputs["graph.pt2"])
    module, calls = graphs.runnable(program), list(read_samples(job.inputs["inputs.samples"]))
    if any(graphs.is_quantization(node) for _, node in graphs.all_nodes(module)):
        job.write_json("measured.json", Measured(_MOST_DB))
        return
    if rewrites.apply(rewrites.for_the_npu(params), module):
        module = graphs.runnable(tracing.export_graph(module, next(graphs.as_arguments(program, calls))))
    tests: dict[Feature, bool] = {"mask": has_mask(module), "tables": has_tables(module), "matmul": has_matmul(module)}
    costs, features = layer_costs(program.graph_module, module), tuple(name for name in tests if tests[name])
    try:
        converted = quantize(module, program, Calibration(job, program, has_streams=True), params)
        with rounding_ties_as_tosa(converted) if params.rewrites else contextlib.nullcontext():
            save_outputs(found := io.BytesIO(), evaluate(converted, program.call_spec.in_spec, calls))
        found.seek(0)
    except (RuntimeError, ValueError, AssertionError, OverflowError, TypeError) as error:
        measured = Measured(-_MOST_DB, False, costs, features, summarize(root_cause(error)))
    else:
        measured = Measured(*_worst(Outputs(job.inputs["float.npz"]), Outputs(found)), costs, features)
    job.write_json("measured.json", measured)


def _worst(wanted: Outputs, found: Outputs) -> tuple[float, bool]:
    """As in the `quantization` check, the example is judged alone and the other samples together."""
    distances = [Distance(pairs, None) for _, _, pairs in paired(wanted, found)]
    snr_db = max(-_MOST_DB, min(_MOST_DB, *(one.snr_db for one in distances)))
    return round(snr_db, 2), any(hidden_fault(one, min(snr_db, 20)) for one in distances)
