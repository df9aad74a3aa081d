"""What each layer of the exported graph has become in a later graph, and what it computes there."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Interpreter, Node

from toolchain.checks.arrays import as_array
from toolchain.data.samples import copied
from toolchain.fx import graphs


def layer_ends(module: GraphModule, inputs: Iterable[str] = ()) -> dict[str, Node]:
    """For each layer, the node that holds its result as the next layer sees it: dequantized, if it was quantized."""
    ends: dict[str, Node] = {}
    tensors = [node for node in module.graph.find_nodes(op="placeholder") if torch.is_tensor(node.meta.get("val"))]
    input_names = dict(zip(tensors, inputs, strict=False))  # Each export may rename them.
    for node in module.graph.nodes:
        name = input_names.get(node) or graphs.origin(node)
        if name and not graphs.is_quantization(node) and torch.is_tensor(node.meta.get("val")):
            ends.pop(name, None)
            ends[name] = _dequantized(node)
    return ends


def _dequantized(node: Node) -> Node:
    quantize = next((user for user in node.users if graphs.is_quantization(user)), None)
    return next((user for user in quantize.users if graphs.grid_of(user)), node) if quantize else node


def values_at(module: GraphModule, nodes: dict[str, Node], inputs: tuple[Any, ...]) -> dict[str, np.ndarray]:
    wanted, values = set(nodes.values()), {}

    def see(node: Node, value: Any) -> None:
        if node in wanted and torch.is_tensor(value):
            values[node] = as_array(value).copy()  # The next layer may work in place.

    run_watched(module, inputs, see)
    return {name: values[node] for name, node in nodes.items() if node in values}


def run_watched(module: GraphModule, inputs: Iterable[Any], see: Callable[[Node, Any], None]) -> None:
    """Calls the module on a copy of the inputs, and shows `see` each node's value."""

    class Watcher(Interpreter):
        def run_node(self, node: Node) -> Any:
            value = super().run_node(node)
            see(node, value)
            return value

    with torch.no_grad():
        Watcher(module).run(*copied(inputs))
