"""The layers after which a model can be cut off and still be lowered."""

from torch.fx import GraphModule, Node

from toolchain.spec.diagnosis import CutPoint
from toolchain.spec.stage_reports import Exported
from toolchain.stages.common import graphs
from toolchain.stages.diagnosis.layer_values import layer_ends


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
        and graphs.origin(_producer(node))
    }
    name_at = {_producer(node): name for name, node in ends.items()}
    reads: dict[Node, dict[str, None]] = {}
    for node in module.graph.nodes:
        sources = ([name_at[given]] if given in name_at else reads[given] for given in node.all_input_nodes)
        reads[node] = {name: None for names in sources for name in names}
    return tuple(
        CutPoint(
            layers[name],
            graphs.grid_of(node),
            tuple(reads[_producer(node)]),
            any(user.op == "output" for user in node.users),
        )
        for name, node in ends.items()
    )


def _producer(node: Node) -> Node:
    while graphs.is_quantization(node):
        node = node.args[0]
    return node
