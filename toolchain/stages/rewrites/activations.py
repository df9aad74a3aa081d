"""Activations that clip."""

import math

import torch
from torch.fx import Node

from toolchain.stages.common.graphs import operator_name
from toolchain.stages.rewrites.editing import arguments, quantized, requantize

aten = torch.ops.aten
_AS_HARDTANH = {aten.relu6.default: aten.hardtanh.default, aten.relu6_.default: aten.hardtanh_.default}
_CLIPPING = ("relu", "relu6", "hardtanh")


def kept_activation(node: Node) -> bool:
    """ExecuTorch fuses a ReLU into the layer before it by raising the `qmin` of the quantize node after it.

    But the rescale that this becomes clamps only to the range of its type. That is a ReLU as long as the zero point is
    the type's lowest value, which it is not once the scale is shared with a signed tensor.
    """
    name = (operator_name(node) or "..").split(".")[1].rstrip("_")
    quantize = next(iter(node.users), None)
    if name not in _CLIPPING or quantize is None or quantize.target != quantized.quantize_per_tensor.default:
        return False
    layer, (scale, zero_point, low, high, dtype) = node.args[0], quantize.args[1:]
    bottom, top = _bounds(node, name)
    if bottom != 0 or not (operator_name(layer) or "").startswith(("aten.conv", "aten.linear")):
        return False
    lowest, highest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    top_matters = math.isfinite(top) and round(top / scale) + zero_point < high
    if zero_point == lowest and not top_matters:
        return False
    if dtype == torch.int8 and not top_matters:
        # The same steps, counted from the lowest value: there the fusion is right, and moving on rounds nothing.
        node.target, node.args = aten.relu.default, (layer,)
        requantize(node, quantize, (scale, lowest, lowest, highest, dtype))
    else:
        # A quantized input keeps the activation apart, as a clamp. Left as it is, one with a top that the grid does
        # not impose goes to the CPU, and takes its layer along.
        requantize(layer, node, (scale, zero_point, low, high, dtype))
    return True


def _bounds(node: Node, name: str) -> tuple[float, float]:
    if name == "hardtanh":
        given = arguments(node)
        return given["min_val"], given["max_val"]
    return 0, 6 if name == "relu6" else math.inf


def relu6_as_hardtanh(node: Node) -> bool:
    """The quantizer knows `nn.ReLU6`, which is a hardtanh, but leaves `F.relu6` in float."""
    hardtanh = _AS_HARDTANH.get(node.target)
    if hardtanh:
        node.target, node.args = hardtanh, (node.args[0], 0.0, 6.0)
    return bool(hardtanh)
