"""measure: the accuracy of one way to quantize a model. It saves no graph, and so is far quicker than `quantize`."""

import contextlib
import io

from toolchain.checks.accuracy import reached_db
from toolchain.checks.chance import is_too_many
from toolchain.checks.classes import USUAL_TOP1_DROP, top_classes, wrong_indices
from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs, paired, save_outputs
from toolchain.engine.job import Job
from toolchain.engine.workers.failures import root_cause, summarize
from toolchain.internals.speedups import tracing
from toolchain.runners.common.calls import Call, stream_lengths
from toolchain.spec.params import Measure
from toolchain.spec.stage_reports import Exported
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
    wanted = job.params(Measure)
    params, program = wanted.quantize, graphs.load_graph(job.inputs["graph.pt2"])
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
        outputs = Outputs(job.inputs["float.npz"]), Outputs(found)
        worst = _worst(*outputs, job.read_json("export.json", Exported), calls, wanted.top1)
        measured = Measured(*worst, costs, features)
    job.write_json("measured.json", measured)


def _worst(wanted: Outputs, found: Outputs, exported: Exported, calls: list[Call], top1: bool) -> tuple[float, bool]:
    """As in the `quantization` check, the example is judged alone and the other samples together."""
    snr_db, is_wrong = _MOST_DB, False
    for position, held_out, pairs in paired(wanted, found):
        if position in exported.index_outputs:
            is_wrong |= bool(wrong_indices(pairs(), None))
            continue
        lengths = stream_lengths(calls[1:]) if held_out and exported.stream_lengths else ()
        reached = reached_db(Distance(pairs, None), lengths, -_MOST_DB, _MOST_DB)
        snr_db = min(snr_db, reached)
    if top1 and wanted.has_held_out:
        classes = [top_classes(outputs, exported.scores) for outputs in (wanted, found)]
        is_wrong |= is_too_many(int((classes[0] != classes[1]).sum()) - 1, len(classes[0]), USUAL_TOP1_DROP)
    return round(snr_db, 2), is_wrong
