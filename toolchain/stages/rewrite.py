"""rewrite: the exported graph to an equivalent one that lowers better, and its outputs to prove it equivalent."""

import shutil

from toolchain.checks.outputs import save_outputs
from toolchain.engine.job import Job
from toolchain.internals.speedups import tracing
from toolchain.spec.stage_reports import Rewritten
from toolchain.stages import rewrites
from toolchain.stages.common import graphs
from toolchain.stages.common.samples import evaluate, read_samples, read_with_progress


def run(job: Job) -> None:
    program = graphs.load_graph(job.inputs["graph.pt2"])
    module = graphs.runnable(program)
    applied = rewrites.apply(rewrites.BEFORE_QUANTIZATION, module)
    job.write_json("rewrite.json", Rewritten(applied))
    if not applied:
        shutil.copyfile(job.inputs["graph.pt2"], job.outputs / "rewritten.pt2")
        return
    example = next(graphs.as_arguments(program, read_samples(job.inputs["inputs.samples"])))
    rewritten = tracing.export_graph(module, example)
    graphs.save_graph(rewritten, job.outputs / "rewritten.pt2")
    calls = read_with_progress(job, job.inputs["inputs.samples"])
    save_outputs(
        job.outputs / "rewritten.npz", evaluate(graphs.runnable(rewritten), rewritten.call_spec.in_spec, calls)
    )
