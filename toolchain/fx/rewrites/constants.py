"""What can be computed once, while the model is built."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from toolchain.fx.editing import arguments, constant, erase_unused, replacement, shape
from toolchain.fx.graphs import operator_name, short_name
from toolchain.internals.fx import is_changed, is_view, is_whole_program, written_arguments
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
# ExecuTorch folds these itself, and a stored copy would only be larger.
_FILLS = ("zeros", "ones", "full", "empty", "scalar_tensor", "lift_fresh_copy", "arange")
_NEED_ONLY_A_SHAPE = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
CASTS = (aten.to.dtype, aten.to.dtype_layout, aten.to.device)


@rewrite()
def constant_subgraph(node: Node) -> Found:
    """What depends on no input, such as a mask, is computed in every run, often on the CPU."""
    is_tensor = torch.is_tensor(node.meta.get("val")) and is_whole_program(node.graph)
    is_plain_view = is_view(node) and not written_arguments(node) and node.target not in CASTS
    if not (is_tensor and node.users) or is_plain_view or node.target == operator.getitem:
        return None
    if short_name(node) in (*_FILLS, *_NEED_ONLY_A_SHAPE) or (value := constant_value(node)) is None:
        return None
    return replacement(node, lambda stored: stored, value)


@rewrite()
def result_without_its_input(node: Node) -> Found:
    """`torch.fill`, or a `repeat` of zero times, crashes `lower`. Its result is a constant."""
    is_empty = node.target in (aten.repeat.default, aten.tile.default) and 0 in shape(node)
    if not (is_empty or node.target == aten.fill.Scalar) or not is_whole_program(node.graph) or is_changed(node):
        return None
    value = torch.full(shape(node), 0 if is_empty else node.args[1], dtype=node.meta["val"].dtype)
    return replacement(node, aten.clone.default, value)


@rewrite()
def constant_attention_mask(node: Node) -> Found:
    """A causal or constant boolean mask of attention is applied on the CPU.

    It becomes a constant to add. ExecuTorch would select by it, which a U55 cannot.
    """
    if node.target != aten.scaled_dot_product_attention.default or not is_whole_program(node.graph):
        return None
    given = arguments(node)
    if given["is_causal"]:
        allowed = torch.ones(shape(given["query"])[-2], shape(given["key"])[-2], dtype=torch.bool).tril()
    else:
        allowed = given["attn_mask"] and constant_value(given["attn_mask"])
    if allowed is None or allowed.dtype != torch.bool or not allowed.any(-1).all():
        return None
    mask = torch.zeros(allowed.shape, dtype=node.meta["val"].dtype).masked_fill(~allowed, -torch.inf)

    def add_the_mask() -> None:
        node.args = (*node.args[:3], constant(node, mask), given["dropout_p"], False)
        node.kwargs = {name: value for name, value in node.kwargs.items() if name in ("scale", "enable_gqa")}
        if given["attn_mask"]:
            erase_unused(given["attn_mask"])

    return add_the_mask


@rewrite("for-npu")
def division_by_constant(node: Node) -> Found:
    """To divide by a constant, the NPU looks up its rounded reciprocal in every run."""
    if node.target != aten.div.Tensor or not node.meta["val"].is_floating_point() or not is_whole_program(node.graph):
        return None
    source, divisor = node.args
    if not isinstance(source, Node) or source.meta["val"].dtype != node.meta["val"].dtype:
        return None
    value = constant_value(divisor) if isinstance(divisor, Node) else torch.tensor(divisor, dtype=torch.float64)
    if value is None or not value.is_floating_point() or not (factor := 1 / value).isfinite().all():
        return None
    return replacement(node, aten.mul.Tensor, source, factor if isinstance(divisor, Node) else float(factor))


def constant_value(node: Node) -> Any:
    """A node's value if it is the same in every run and nothing changes it in place, or else None."""
    if is_changed(node) or not _is_constant(node):
        return None
    with torch.no_grad():
        return _evaluate(node)


def _is_constant(node: Node) -> bool:
    """Constants are folded in the graph's order, so this looks back only through views and fills."""
    if node.op == "get_attr":
        return torch.is_tensor(_evaluate(node))
    if node.target != operator.getitem:
        is_ours = (operator_name(node) or "").startswith("aten.")
        if not is_ours or torch.Tag.nondeterministic_seeded in node.target.tags:
            return False
        if short_name(node) in _NEED_ONLY_A_SHAPE:
            return True
    for source in node.all_input_nodes:
        # It may work in place on a value that is its alone.
        is_own = source in written_arguments(node) and _is_private(source)
        if not (is_own or not is_changed(source)) or not _may_be_constant(source) or not _is_constant(source):
            return False
    return True


def _is_private(node: Node) -> bool:
    return node.op == "call_function" and len(node.users) == 1 and (not is_view(node) or _is_private(node.args[0]))


def _may_be_constant(node: Node) -> bool:
    """Any other operator would have been folded already, so the search need not go on through the whole model."""
    is_left_alone = short_name(node) in (*_FILLS, *_NEED_ONLY_A_SHAPE) or not torch.is_tensor(node.meta.get("val"))
    return (
        node.op == "get_attr" or is_left_alone or is_view(node) or node.target == operator.getitem or is_changed(node)
    )


def _evaluate(node: Node) -> Any:
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    if short_name(node) in _NEED_ONLY_A_SHAPE:
        like = torch.empty(shape(node.args[0]), dtype=node.args[0].meta["val"].dtype)
        return node.target(like, *node.args[1:], **node.kwargs)
    args, kwargs = map_arg((node.args, node.kwargs), _evaluate)
    return node.target(*args, **kwargs)
