"""Replaces a node by whatever a plain function of tensors computes."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.node import map_arg
from torch.fx.operator_schemas import normalize_function
from torch.fx.proxy import GraphAppendingTracer

from toolchain.fx.graphs import HANDOFF
from toolchain.internals.fx import ASSERTION, is_erased
from toolchain.rules import Change

quantized = torch.ops.quantized_decomposed
_PROVENANCE = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn")


def arguments(node: Node) -> dict[str, Any]:
    """A node's arguments by their names in its schema, with the defaults filled in. `self` is called `input`."""
    normalized = normalize_function(node.target, node.args, node.kwargs, normalize_to_only_use_kwargs=True)
    return dict(normalized.kwargs)


def shape(node: Node) -> tuple[int, ...]:
    """Of an operator with several results, the first's."""
    value = node.meta["val"]
    return tuple((value[0] if isinstance(value, tuple | list) else value).shape)


def gives_only_its_first(node: Node) -> bool:
    """Whether any further results of the operator, such as the indices of a maximum, go unread."""
    return all(user.args[1] == 0 or not user.users for user in node.users if user.target is operator.getitem)


def reshaped(x: Any, *sizes: int) -> Any:
    return torch.ops.aten.reshape.default(x, list(sizes))


def permuted(x: Any, *order: int) -> Any:
    return torch.ops.aten.permute.default(x, list(order))


def listed(value: Any, length: int) -> list[int]:
    """A size that may be given once for all axes."""
    values = [value] if isinstance(value, int) else list(value)
    return values * length if len(values) == 1 else values


def constant(user: Node, value: torch.Tensor) -> Node:
    """A new tensor in the module, and a node ahead of `user` that reads it."""
    module = user.graph.owning_module
    name = next(name for number in itertools.count() if not hasattr(module, name := f"constant_{number}"))
    value = value.detach().clone(memory_format=torch.contiguous_format)
    if value.is_floating_point():  # The quantizer can fold a batch norm only into parameters.
        module.register_parameter(name, torch.nn.Parameter(value, requires_grad=False))
    else:
        module.register_buffer(name, value)
    with user.graph.inserting_before(user):
        node = user.graph.get_attr(name)
    node.meta["val"] = torch.empty_like(getattr(module, name), device="meta")
    return node


def requantize(source: Node, user: Node, grid: tuple[object, ...]) -> None:
    """Has `user` read `source` as it is after a round trip through a grid."""
    with user.graph.inserting_before(user):
        levels = user.graph.call_function(quantized.quantize_per_tensor.default, (source, *grid))
        values = user.graph.call_function(quantized.dequantize_per_tensor.default, (levels, *grid))
    user.replace_input_with(source, values)


def erase_unused(node: Node) -> None:
    """Erases a node that nothing but assertions reads, and then its inputs likewise."""
    is_unused = not is_erased(node) and all(user.target == ASSERTION for user in node.users)
    if is_unused and node.op in ("call_function", "get_attr") and node.target != HANDOFF:
        inputs = node.all_input_nodes
        for unused in (*node.users, node):
            node.graph.erase_node(unused)
        for source in inputs:
            erase_unused(source)


def replace(node: Node, function: Callable[..., Any], *values: Any) -> None:
    """Puts what `function` computes in the node's place. Each tensor among `values` becomes a constant.

    Of an operator with several results, the function computes the first.
    """
    inputs = node.all_input_nodes
    values = tuple(constant(node, value) if torch.is_tensor(value) else value for value in values)
    result = insert(node, function, *values)
    for item in list(node.users) if isinstance(node.meta.get("val"), tuple | list) else ():
        item.replace_all_uses_with(result)
        node.graph.erase_node(item)
    node.replace_all_uses_with(result)
    node.graph.erase_node(node)
    for source in inputs:
        erase_unused(source)


def replacement(node: Node, function: Callable[..., Any], *values: Any) -> Change:
    """What a match returns to have `replace` called."""
    return functools.partial(replace, node, function, *values)


def new_call(node: Node, target: Any, *args: Any) -> Change:
    """What a match returns to have the node call `target` with these arguments alone."""

    def change() -> None:
        node.target, node.args, node.kwargs = target, args, {}

    return change


def insert(node: Node, function: Callable[..., Any], *values: Any) -> Node:
    """Puts what `function` computes ahead of `node`. The function is given a proxy for each node among `values`."""
    graph, before = node.graph, node.prev
    tracer = GraphAppendingTracer(graph)
    with graph.inserting_before(node):
        result = function(*map_arg(values, lambda given: Proxy(given, tracer)))
    while (before := before.next) is not node:
        before.meta |= {key: node.meta[key] for key in _PROVENANCE if key in node.meta}
        _infer_value(before)
    return result.node


def on_the_cpu(graph: Graph, like: torch.Tensor) -> None:
    """Gives new nodes values like an old one's. The quantizer refuses a graph that seems to lie on two devices."""
    for node in graph.nodes:
        if torch.is_tensor(value := node.meta.get("val")) and value.device.type == "meta":
            node.meta["val"] = like.new_empty(value.shape, dtype=value.dtype)


def _infer_value(node: Node) -> None:
    """Gives a new node a value, so that a later rewrite can ask for its shape."""

    def stand_in(given: Node) -> Any:
        value = given.meta.get("val")
        if value is None and given.op == "get_attr":
            value = operator.attrgetter(given.target)(node.graph.owning_module)
        return torch.empty(value.shape, dtype=value.dtype, device="meta") if torch.is_tensor(value) else value

    args, kwargs = map_arg((node.args, node.kwargs), stand_in)
    node.meta["val"] = node.target(*args, **kwargs)
