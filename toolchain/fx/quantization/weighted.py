"""Reads and replaces the weights of convolutions and linear layers, and watches what flows through them."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.fx.editing import constant
from toolchain.fx.layer_values import run_watched

aten = torch.ops.aten
RELUS = (aten.relu.default, aten.relu_.default)
WEIGHTED = (aten.linear.default, aten.conv1d.default, aten.conv2d.default)
_FUSED = (*RELUS, aten.batch_norm.default, aten.hardtanh.default, aten.hardtanh_.default)


def stored(argument: Any) -> Any:
    """The tensor that an argument reads from the module, or None."""
    is_stored = isinstance(argument, Node) and argument.op == "get_attr"
    return operator.attrgetter(argument.target)(argument.graph.owning_module).detach() if is_stored else None


def weight_of(node: Node) -> Any:
    """The layer's stored weight, or None for any other operator and for a weight that is computed."""
    return stored(node.args[1]) if node.target in WEIGHTED else None


def channel_axis(node: Node) -> int:
    """The axis counts from the end, so it holds with or without a batch."""
    return 1 - int(weight_of(node).dim())


def is_fused_into_its_input(node: Node) -> bool:
    return node.target in _FUSED and len(node.args[0].users) == 1


def store(node: Node, position: int, value: torch.Tensor) -> None:
    """The old tensor stays as it is, since other layers may share it."""
    new, old = constant(node, value), node.args[position] if position < len(node.args) else None
    new.meta["val"] = node.meta["val"].new_empty(value.shape, dtype=value.dtype)
    node.args = (*node.args[:position], new, *node.args[position + 1 :])
    if isinstance(old, Node) and not old.users:
        node.graph.erase_node(old)


def watch(module: GraphModule, samples: Iterable[tuple[Any, ...]], see: Callable[[Node, Any], None]) -> None:
    """Runs the samples, and shows `see` each node's value. The module's state is left as it was."""
    state = [(buffer, buffer.clone()) for buffer in module.buffers()]
    with torch.no_grad():
        for sample in samples:
            run_watched(module, sample, see)
        for buffer, first in state:
            buffer.copy_(first)
