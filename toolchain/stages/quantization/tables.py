"""An NPU takes `exp` and `rsqrt` from a table of 513 entries, which is coarse where its input spans a wide range.

These forms of softmax and layer norm keep that range narrow, at the cost of a few more operators.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.stages.common import graphs
from toolchain.stages.quantization.weighted import watch
from toolchain.stages.rewrites.editing import arguments, replace

aten = torch.ops.aten
# Its exponential is below half a step of a 16-bit probability.
_LEAST_SCORE = -12.0
# A smaller share falls among the table's first four entries, where interpolation errs by more than half a percent.
_LEAST_SHARE = 1 / 64
# The quantizer allows no 16-bit step below 2**-12.
_LEAST_16_BIT_RANGE = 8.0
# It lifts the variance of values as small as 0.01 into that range.
_GAIN = 32.0


def has_tables(module: GraphModule) -> bool:
    return any(node.target in _FORMS for node in module.graph.nodes)


def narrow_tables(module: GraphModule) -> None:
    _narrow(module, {node: _FORMS[node.target] for node in module.graph.nodes if node.target in _FORMS})


def narrow_coarse_layer_norms(module: GraphModule, samples: Iterable[tuple[Any, ...]]) -> list[str]:
    """Narrows only those that the table would get wrong on these samples, and returns their origins."""
    norms = {node: arguments(node) for node in module.graph.nodes if node.target == aten.layer_norm.default}
    if not norms:
        return []
    variances: dict[Node, list[float]] = {node: [] for node in norms}

    def see(source: Node, value: Any) -> None:
        for node in (user for user in source.users if user in norms and user.args[0] is source):
            rows = value.flatten(-len(norms[node]["normalized_shape"]))
            variances[node] += map(float, (rows.var(-1, correction=0) + norms[node]["eps"]).aminmax())

    watch(module, samples, see)
    coarse = [node for node, seen in variances.items() if min(seen) < _LEAST_SHARE * max(*seen, _LEAST_16_BIT_RANGE)]
    origins = [graphs.origin(node) or node.name for node in coarse]
    lifts = {node: _lift(max(variances[node])) for node in coarse}
    _narrow(module, {node: functools.partial(_layer_norm, gain=_GAIN, lift=lifts[node]) for node in coarse})
    return origins


def _lift(variance: float) -> float:
    """A power of two for values that are all small. Their peak would lie among the first table's first entries."""
    return 2.0 ** round(-math.log2(variance) / 2 + 2) if 0 < variance < _LEAST_SHARE * _LEAST_16_BIT_RANGE else 1


def _narrow(module: GraphModule, forms: dict[Node, Callable[[Node], None]]) -> None:
    for node, form in forms.items():
        like = node.meta["val"]
        form(node)
        for new in module.graph.nodes:
            # The quantizer refuses a graph whose values seem to lie on two devices.
            if torch.is_tensor(value := new.meta.get("val")) and value.device.type == "meta":
                new.meta["val"] = like.new_empty(value.shape, dtype=value.dtype)
    module.recompile()


def _softmax(node: Node) -> None:
    axis = arguments(node)["dim"]

    def softmax(x: Any) -> Any:
        below = aten.clamp.default(aten.sub.Tensor(x, aten.amax.default(x, [axis], True)), _LEAST_SCORE)
        powers = aten.exp.default(aten.mul.Tensor(below, 1.0))  # A clamp alone would keep its input's scale.
        return aten.mul.Tensor(powers, aten.reciprocal.default(aten.sum.dim_IntList(powers, [axis], True)))

    replace(node, softmax, node.args[0])


def _layer_norm(node: Node, gain: float = 1, lift: float = 1) -> None:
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


_FORMS: dict[Any, Callable[[Node], None]] = {aten.softmax.int: _softmax, aten.layer_norm.default: _layer_norm}
