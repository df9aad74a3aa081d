"""An NPU takes `exp` and `rsqrt` from a table of 513 entries, which is coarse where its input spans a wide range.

These forms of softmax and layer norm keep that range narrow, at the cost of a few more operators.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.fx.editing import arguments, on_the_cpu, replace
from toolchain.fx.quantization.calibration import Calibration

aten = torch.ops.aten
# Its exponential is below half a step of a 16-bit probability.
_LEAST_SCORE = -12.0


def has_tables(module: GraphModule) -> bool:
    return any(node.target in _FORMS for node in module.graph.nodes)


def narrow_tables(calibration: Calibration) -> None:
    module = calibration.module
    narrow(module, {node: _FORMS[node.target] for node in module.graph.nodes if node.target in _FORMS})


def narrow(module: GraphModule, forms: dict[Node, Callable[[Node], None]]) -> None:
    for node, form in forms.items():
        like = node.meta["val"]
        form(node)
        on_the_cpu(module.graph, like)
    module.recompile()


def _softmax(node: Node) -> None:
    axis = arguments(node)["dim"]

    def softmax(x: Any) -> Any:
        below = aten.clamp.default(aten.sub.Tensor(x, aten.amax.default(x, [axis], True)), _LEAST_SCORE)
        powers = aten.exp.default(aten.mul.Tensor(below, 1.0))  # A clamp alone would keep its input's scale.
        return aten.mul.Tensor(powers, aten.reciprocal.default(aten.sum.dim_IntList(powers, [axis], True)))

    replace(node, softmax, node.args[0])


def narrow_layer_norm(node: Node, gain: float = 1, lift: float = 1) -> None:
    """Each row is first scaled by its own peak. The norm cancels that scale, and so also any error in it."""
    given = arguments(node)
    axes, eps = list(range(-len(given["normalized_shape"]), 0)), given["eps"] * lift**2

    def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
        centred = aten.sub.Tensor(x, aten.mean.dim(x, axes, True))
        centred = centred if lift == 1 else aten.mul.Tensor(centred, lift)
        peak = aten.amax.default(aten.abs.default(centred), axes, True)
        scale = aten.rsqrt.default(aten.add.Tensor(peak, math.sqrt(eps)))
        scale = scale if gain == 1 else aten.mul.Tensor(scale, gain)
        scaled = aten.mul.Tensor(centred, scale)
        variance = aten.mean.dim(aten.mul.Tensor(scaled, scaled), axes, True)
        floor = aten.mul.Tensor(aten.mul.Tensor(scale, scale), eps)
        result = aten.mul.Tensor(scaled, aten.rsqrt.default(aten.add.Tensor(variance, floor)))
        result = result if weight is None else aten.mul.Tensor(result, weight)
        return result if bias is None else aten.add.Tensor(result, bias)

    replace(node, layer_norm, given["input"], given["weight"], given["bias"])


_FORMS: dict[Any, Callable[[Node], None]] = {aten.softmax.int: _softmax, aten.layer_norm.default: narrow_layer_norm}
