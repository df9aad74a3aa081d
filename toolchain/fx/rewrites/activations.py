"""Activations that clip."""

import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, new_call, quantized, replacement, requantize, shape
from toolchain.fx.graphs import operator_name, short_name
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_AS_HARDTANH = {aten.relu6.default: aten.hardtanh.default, aten.relu6_.default: aten.hardtanh_.default}
_CLIPPING = ("relu", "relu6", "hardtanh")
_RESHAPES = (aten.reshape.default, aten.view.default)
_VIEWS = (*_RESHAPES, aten.permute.default, aten.transpose.int)


@rewrite("quantized")
def kept_activation(node: Node) -> Found:
    """A ReLU after a convolution or linear layer, whose scale is shared with a signed tensor, is dropped.

    ExecuTorch fuses it by raising the `qmin` of the quantize node after it. But the rescale that this becomes clamps
    only to the range of its type, which is a ReLU only while the zero point is the type's lowest value.
    """
    name = short_name(node).rstrip("_")
    quantize = next(iter(node.users), None)
    if name not in _CLIPPING or quantize is None or quantize.target != quantized.quantize_per_tensor.default:
        return None
    layer, (scale, zero_point, low, high, dtype) = node.args[0], quantize.args[1:]
    bottom, top = _bounds(node, name)
    if bottom != 0 or not (operator_name(layer) or "").startswith(("aten.conv", "aten.linear")):
        return None
    lowest, highest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    top_matters = math.isfinite(top) and round(top / scale) + zero_point < high
    if zero_point == lowest and not top_matters:
        return None

    def count_from_the_lowest() -> None:
        """With the lowest zero point the fusion is right, and moving on to the same steps rounds nothing."""
        node.target, node.args = aten.relu.default, (layer,)
        requantize(node, quantize, (scale, lowest, lowest, highest, dtype))

    if dtype == torch.int8 and not top_matters:
        return count_from_the_lowest
    # A quantized input keeps the activation apart, as a clamp. Left as it is, one with a top that the grid does not
    # impose goes to the CPU, and takes its layer along.
    return lambda: requantize(layer, node, (scale, zero_point, low, high, dtype))


def _bounds(node: Node, name: str) -> tuple[float, float]:
    if name == "hardtanh":
        given = arguments(node)
        return given["min_val"], given["max_val"]
    return 0, 6 if name == "relu6" else math.inf


@rewrite()
def relu6_as_hardtanh(node: Node) -> Found:
    """`F.relu6` is not quantized, and stays on the CPU."""
    return new_call(node, _AS_HARDTANH[node.target], node.args[0], 0.0, 6.0) if node.target in _AS_HARDTANH else None


@rewrite("for-npu")
def activation_before_views(node: Node) -> Found:
    """A ReLU that views separate from its layer is not fused into it, and so wastes half of the quantized range."""
    if short_name(node).rstrip("_") not in _CLIPPING:
        return None
    views, layer = [], node.args[0]
    while layer.target in _VIEWS and len(layer.users) == 1:
        views.append(layer)
        layer = layer.args[0]
    if not views or len(layer.users) > 1 or not short_name(layer).startswith(("conv", "linear")):
        return None

    def clip_and_view(x: Any) -> Any:
        x = node.target(x, *node.args[1:], **node.kwargs)
        for view in reversed(views):
            x = aten.reshape.default(x, shape(view)) if view.target in _RESHAPES else view.target(x, *view.args[1:])
        return x

    return replacement(node, clip_and_view, layer)
