"""rewrite: the exported graph to an equivalent one that lowers better, and its outputs to prove it equivalent."""

import shutil

from torch.fx import GraphModule

from toolchain.engine.job import Job
from toolchain.spec.facts import AppliedRewrite, Rewritten
from toolchain.stages import graphs
from toolchain.stages.arrays import save_outputs
from toolchain.stages.rewrites import REWRITES
from toolchain.stages.samples import evaluate, read_samples


def run(job: Job) -> None:
    program = graphs.load_graph(job.inputs["graph.pt2"])
    applied = [
        AppliedRewrite(rewrite.__name__, graphs.origin(node) or name)
        for rewrite in REWRITES
        for name, node in list(graphs.all_nodes(program.graph_module))
        if node.op == "call_function" and rewrite(node)
    ]
    job.write_json("rewrite.json", Rewritten(tuple(applied)))
    if not applied:
        shutil.copyfile(job.inputs["graph.pt2"], job.outputs / "rewritten.pt2")
        return
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            module.recompile()
    graphs.save_graph(program, job.outputs / "rewritten.pt2")
    samples = graphs.as_arguments(program, read_samples(job.inputs["inputs.samples"]))
    save_outputs(job.outputs / "rewritten.npz", evaluate(graphs.runnable(program), samples))
