"""A model with several methods is one graph that calls each in turn, until it is lowered.

So all that rewrites, calibrates and judges a graph sees the methods work together. Between two methods the state goes
through a handoff, which no rule and no quantizer looks through. There the graph is cut.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from toolchain.fx import graphs
from toolchain.internals.speedups import tracing
from toolchain.internals.trees import tree_leaves

aten = torch.ops.aten


def split(program: ExportedProgram, names: Sequence[str]) -> dict[str, ExportedProgram]:
    """Gives each method's own graph, in order. With no names, the whole graph is the method `forward`."""
    if not names:
        for handoff in program.graph.find_nodes(op="call_function", target=graphs.HANDOFF):
            handoff.target, handoff.args = aten.clone.default, handoff.args[:1]
            program.graph_module.recompile()
        return {"forward": program}
    module, specs = graphs.runnable(program), program.call_spec
    inputs = _in_turn(module.graph.find_nodes(op="placeholder"), specs.in_spec.child(0).child(0))
    outputs = _in_turn(tree_leaves(module.graph.output_node().args[0]), specs.out_spec)
    return {
        name: _method(module, name, after, next(inputs), next(outputs))
        for name, after in zip(names, (*names[1:], ""), strict=True)
    }


def _in_turn(leaves: list[Any], spec: Any) -> Iterator[list[Any]]:
    start = 0
    for child in spec.children():
        yield leaves[start : (start := start + child.num_leaves)]


def _method(module: GraphModule, name: str, after: str, inputs: list[Node], outputs: list[Any]) -> ExportedProgram:
    handoffs = module.graph.find_nodes(op="call_function", target=graphs.HANDOFF)
    met = {node.args[1]: node for node in handoffs if node.args[2] == name}
    left = {node.args[1]: node.args[0] for node in handoffs if node.args[2] == after}
    written = (left[buffer] for buffer in met if left[buffer] is not met[buffer])
    ends = [end for end in (*outputs, *written) if isinstance(end, Node)]
    needed = graphs.ancestors(ends, lambda node: node.target != graphs.HANDOFF)
    needed |= {*ends, *(source for node in needed for source in node.all_input_nodes)}
    graph = Graph()
    copies = {node: graph.placeholder(f"input_{number}") for number, node in enumerate(inputs)}
    state = {
        buffer: graph.get_attr(buffer) for buffer, node in met.items() if node in needed or left[buffer] is not node
    }
    copies |= {met[buffer]: read for buffer, read in state.items()}
    for node in sorted(needed - copies.keys()):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    for buffer, read in state.items():  # Also what it only reads, or ExecuTorch would take that for a constant.
        graph.call_function(aten.copy_.default, (read, copies[left[buffer]]))
    graph.output(tuple(copies[output] if isinstance(output, Node) else output for output in outputs))
    values = (node.meta.get("val") for node in inputs)
    example = tuple(
        torch.zeros(value.shape, dtype=value.dtype) if torch.is_tensor(value) else value for value in values
    )
    return tracing.export(GraphModule(module, graph), example)
