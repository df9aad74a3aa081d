"""rewrite: the exported graph to an equivalent one that lowers better, and its outputs to prove it equivalent."""

import shutil

from toolchain.checks.outputs import save_outputs
from toolchain.data.samples import CaseSamples, evaluate
from toolchain.engine.job import Job
from toolchain.fx import graphs, rewrites
from toolchain.internals.speedups import tracing
from toolchain.rules import Driver
from toolchain.spec.params import RuleChoice
from toolchain.spec.stage_reports import Rewritten


def run(job: Job) -> None:
    program = graphs.load_graph(job.inputs["graph.pt2"])
    module = graphs.runnable(program)
    driver, samples = Driver(rewrites.RULES, job.params(RuleChoice)), CaseSamples(job)
    has_changed = graphs.apply_rules(driver, "exported", module)
    job.write_json("rewrite.json", Rewritten(driver.applied, tuple(driver.declined)))
    if not has_changed:
        shutil.copyfile(job.inputs["graph.pt2"], job.outputs / "rewritten.pt2")
        return
    rewritten = tracing.export_graph(module, next(graphs.as_arguments(program, [samples.example()])))
    graphs.save_graph(rewritten, job.outputs / "rewritten.pt2")
    outputs = evaluate(graphs.runnable(rewritten), rewritten.call_spec.in_spec, samples.judged())
    save_outputs(job.outputs / "rewritten.npz", outputs)
