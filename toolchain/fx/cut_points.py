"""The layers after which a model can be cut off and still be lowered."""

from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.graph import CodeGen

from toolchain.fx import graphs
from toolchain.fx.layer_values import layer_ends
from toolchain.internals.speedups import tracing
from toolchain.spec.diagnosis import CutPoint
from toolchain.spec.stage_reports import Exported


def cut_points(module: GraphModule, exported: Exported) -> tuple[CutPoint, ...]:
    ends, layers = layer_ends(module), {layer.node: layer for layer in exported.layers}
    quantized = any(map(graphs.grid_of, ends.values()))
    # A layer that is fused with the next has no quantized result of its own to cut at.
    ends = {
        name: node
        for name, node in ends.items()
        if name in layers
        and node.op == "call_function"
        and (graphs.grid_of(node) or not quantized or not node.meta["val"].is_floating_point())
        and graphs.origin(graphs.producer(node))
    }
    name_at = {graphs.producer(node): name for name, node in ends.items()}
    reads: dict[Node, dict[str, None]] = {}
    for node in module.graph.nodes:
        sources = ([name_at[given]] if given in name_at else reads[given] for given in node.all_input_nodes)
        reads[node] = {name: None for names in sources for name in names}
    return tuple(
        CutPoint(
            layers[name],
            graphs.grid_of(node),
            tuple(reads[graphs.producer(node)]),
            any(user.op == "output" for user in node.users),
        )
        for name, node in ends.items()
    )


def cut_off(program: ExportedProgram, layer: str, leaves: tuple[Any, ...]) -> ExportedProgram:
    """Gives the part of the graph that computes one layer, with flat inputs."""
    module = graphs.runnable(program)
    module.graph.output_node().args = (layer_ends(module)[layer],)
    module.graph.set_codegen(CodeGen())
    module.graph.eliminate_dead_code()
    module.recompile()
    return tracing.export(GraphModule(module, module.graph), leaves)
