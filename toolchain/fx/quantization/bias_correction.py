"""Rounding a layer's weights shifts the mean of each of its channels. This takes that shift out of its bias."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.weighted import channel_axis, store, stored, watch, weight_of

_LEVELS = 127


def correct_bias(calibration: Calibration) -> None:
    module, rules = calibration.module, calibration.params.rules
    per_channel = all(rule.scheme.arguments.get("is_per_channel") for rule in rules if rule.scheme)
    layers = [node for node in module.graph.nodes if weight_of(node) is not None]
    read, sums, counts = {node.args[0] for node in layers}, dict[Node, Any](), dict[Node, int]()

    def see(node: Node, value: Any) -> None:
        if node in read:
            sums[node], counts[node] = sums.get(node, 0) + value, counts.get(node, 0) + 1

    watch(module, calibration.few_arguments(), see)
    for node in layers:
        weight, bias = weight_of(node), node.args[2] if len(node.args) > 2 else None
        if bias is not None and stored(bias) is None:
            continue
        peak = weight.abs().amax(tuple(range(1, weight.dim())), keepdim=True) if per_channel else weight.abs().max()
        step = peak.clamp(min=1e-12) / _LEVELS
        error = (weight / step).round() * step - weight
        # The layer is linear, so its mean shift is its shift for the mean input.
        shift = node.target(sums[node.args[0]] / counts[node.args[0]], error, None, *node.args[3:], **node.kwargs)
        mean = shift.transpose(0, channel_axis(node)).reshape(len(weight), -1).mean(1)
        store(node, 2, (torch.zeros_like(mean) if bias is None else stored(bias)) - mean)
    module.recompile()
