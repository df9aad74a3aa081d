"""cut: a graph to the part of it that computes one layer, with one sample and that layer's values for it."""

from itertools import islice

from toolchain.checks.outputs import save_outputs
from toolchain.data.samples import copied, read_samples, write_samples
from toolchain.engine.job import Job
from toolchain.fx import graphs
from toolchain.fx.cut_points import cut_off
from toolchain.fx.layer_values import layer_ends, values_at
from toolchain.internals.trees import tree_leaves
from toolchain.spec.diagnosis import Cut


def run(job: Job) -> None:
    cut, program = job.params(Cut), graphs.load_graph(job.inputs["graph.pt2"])
    inputs = next(islice(graphs.as_arguments(program, read_samples(job.inputs["inputs.samples"])), cut.sample, None))
    # The values are taken from a module of their own, since running one may change its buffers.
    twin = graphs.runnable(graphs.load_graph(job.inputs["graph.pt2"]))
    values = values_at(twin, {cut.layer: layer_ends(twin)[cut.layer]}, inputs)
    save_outputs(job.outputs / "expected.npz", [[values[cut.layer]]])
    leaves = tuple(tree_leaves(copied(inputs)))
    write_samples(job.outputs / "inputs.samples", [leaves])
    graphs.save_graph(cut_off(program, cut.layer, leaves), job.outputs / "cut.pt2")
