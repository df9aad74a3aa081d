"""cut: a graph to the part of it that computes one layer, with one sample and that layer's values for it."""

from itertools import islice

import torch
from torch.fx.graph import CodeGen

from toolchain.checks.outputs import save_outputs
from toolchain.engine.job import Job
from toolchain.internals.speedups import tracing
from toolchain.internals.trees import tree_leaves
from toolchain.spec.diagnosis import Cut
from toolchain.stages.common import graphs
from toolchain.stages.common.samples import copied, read_samples, write_samples
from toolchain.stages.diagnosis.layer_values import layer_ends, values_at


def run(job: Job) -> None:
    cut, program = job.params(Cut), graphs.load_graph(job.inputs["graph.pt2"])
    inputs = next(islice(graphs.as_arguments(program, read_samples(job.inputs["inputs.samples"])), cut.sample, None))
    module = graphs.runnable(program)
    end = layer_ends(module)[cut.layer]
    # The values are taken from a module of their own, since running one may change its buffers.
    twin = graphs.runnable(graphs.load_graph(job.inputs["graph.pt2"]))
    values = values_at(twin, {cut.layer: layer_ends(twin)[cut.layer]}, inputs)
    save_outputs(job.outputs / "expected.npz", [[values[cut.layer]]])

    module.graph.output_node().args = (end,)
    module.graph.set_codegen(CodeGen())
    module.graph.eliminate_dead_code()
    module.recompile()
    leaves = tuple(tree_leaves(copied(inputs)))
    write_samples(job.outputs / "inputs.samples", [leaves])
    flat = torch.fx.GraphModule(module, module.graph)
    graphs.save_graph(tracing.export(flat, leaves), job.outputs / "cut.pt2")
