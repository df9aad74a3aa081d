"""An NPU takes `rsqrt` from a table of 513 entries, which is coarse for the smallest of its inputs."""

import functools
import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments
from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.tables import narrow, narrow_layer_norm
from toolchain.fx.quantization.weighted import watch
from toolchain.rules import Found, rewrite

# A smaller share falls among the table's first four entries, where interpolation errs by more than half a percent.
_LEAST_SHARE = 1 / 64
# The quantizer allows no 16-bit step below 2**-12.
_LEAST_16_BIT_RANGE = 8.0
# It lifts the variance of values as small as 0.01 into that range.
_GAIN = 32.0


@rewrite("calibration")
def layer_norm_of_small_variance(calibration: Calibration) -> Found:
    """In a model wholly in 16a8w, a layer norm is inaccurate for rows of a small variance."""
    module, params = calibration.module, calibration.params
    norms = {node: arguments(node) for node in module.graph.nodes if node.target == torch.ops.aten.layer_norm.default}
    if not norms or set(params.precisions) != {"16a8w"}:
        return None
    variances: dict[Node, list[float]] = {node: [] for node in norms}

    def see(source: Node, value: Any) -> None:
        for node in (user for user in source.users if user in norms and user.args[0] is source):
            rows = value.flatten(-len(norms[node]["normalized_shape"]))
            variances[node] += map(float, (rows.var(-1, correction=0) + norms[node]["eps"]).aminmax())

    watch(module, calibration.few_arguments(), see)
    coarse = [node for node, seen in variances.items() if min(seen) < _LEAST_SHARE * max(*seen, _LEAST_16_BIT_RANGE)]

    def narrow_them() -> list[str]:
        lifts = {node: _lift(max(variances[node])) for node in coarse}
        narrow(module, {node: functools.partial(narrow_layer_norm, gain=_GAIN, lift=lifts[node]) for node in coarse})
        return [origin(node) or node.name for node in coarse]

    return narrow_them if coarse else None


def _lift(variance: float) -> float:
    """A power of two for values that are all small. Their peak would lie among the first table's first entries."""
    return 2.0 ** round(-math.log2(variance) / 2 + 2) if 0 < variance < _LEAST_SHARE * _LEAST_16_BIT_RANGE else 1
