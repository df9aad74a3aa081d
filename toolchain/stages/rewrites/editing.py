"""Replaces a node by whatever a plain function of tensors computes."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node, Proxy
from torch.fx.node import map_arg
from torch.fx.operator_schemas import normalize_function
from torch.fx.proxy import GraphAppendingTracer

_PROVENANCE = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn")


def arguments(node: Node) -> dict[str, Any]:
    """A node's arguments by their names in its schema, with the defaults filled in. `self` is called `input`."""
    normalized = normalize_function(node.target, node.args, node.kwargs, normalize_to_only_use_kwargs=True)
    return dict(normalized.kwargs)


def shape(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)


def replace(node: Node, function: Callable[..., Any], *values: Any) -> bool:
    """`function` is given a proxy for each node among `values`."""
    graph, before = node.graph, node.prev
    tracer = GraphAppendingTracer(graph)
    with graph.inserting_before(node):
        result = function(*map_arg(values, lambda given: Proxy(given, tracer)))
    while (before := before.next) is not node:
        before.meta |= {key: node.meta[key] for key in _PROVENANCE if key in node.meta}
        _infer_value(before)
    node.replace_all_uses_with(result.node)
    graph.erase_node(node)
    return True


def _infer_value(node: Node) -> None:
    """So that a later rewrite can ask for its shape."""

    def stand_in(given: Node) -> Any:
        value = given.meta.get("val")
        if value is None and given.op == "get_attr":
            value = operator.attrgetter(given.target)(node.graph.owning_module)
        return torch.empty(value.shape, dtype=value.dtype, device="meta") if torch.is_tensor(value) else value

    args, kwargs = map_arg((node.args, node.kwargs), stand_in)
    node.meta["val"] = node.target(*args, **kwargs)
