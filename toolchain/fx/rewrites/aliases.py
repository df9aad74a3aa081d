"""Operators that are only other names for simpler ones. Export keeps the name, and the quantizer does not know it."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from toolchain.fx.editing import replacement
from toolchain.fx.graphs import operator_name, short_name
from toolchain.internals.fx import is_changed
from toolchain.rules import Found, rewrite

_ALIASES = {
    *("aten.max.other", "aten.min.other", "absolute", "adjoint", "atleast_1d", "atleast_2d", "atleast_3d"),
    *("broadcast_to", "clip", "column_stack", "divide", "dstack", "expand_as", "fliplr", "flipud", "hstack", "mT"),
    *("multiply", "narrow", "negative", "numpy_T", "ravel", "reshape_as", "row_stack", "subtract", "swapaxes"),
    *("swapdims", "true_divide", "vstack"),
}


@rewrite()
def alias_as_its_operators(node: Node) -> Found:
    """An operator such as `narrow`, `hstack` or `true_divide` is not quantized, and stays on the CPU."""
    if not {short_name(node), operator_name(node)} & _ALIASES or is_changed(node):
        return None
    inputs = node.all_input_nodes
    if not all(torch.is_tensor(given.meta.get("val")) for given in (node, *inputs)):
        return None

    def call(*tensors: Any) -> Any:
        args, kwargs = map_arg((node.args, node.kwargs), dict(zip(inputs, tensors, strict=True)).get)
        return node.target(*args, **kwargs)

    values = (given.meta["val"] for given in inputs)
    traced = make_fx(call)(
        *(torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta") for like in values)
    )
    for view in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        view.target = torch.ops.aten.reshape.default  # Rewrites may change the strides of its input.
    traced.recompile()
    return replacement(node, traced.forward, *inputs)
