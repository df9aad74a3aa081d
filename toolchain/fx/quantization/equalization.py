"""Scales each channel down where it is made and up where it is read, so that all share one range better."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.weighted import RELUS, aten, channel_axis, store, stored, watch, weight_of

_MOST_SCALING = 16.0


def scalable_ends(module: GraphModule) -> dict[Node, Node]:
    """For each tensor whose channels can be scaled at no cost, the layer that makes them."""
    return {end: node for node in module.graph.nodes if (end := _scalable_end(node))}


def equalize(calibration: Calibration) -> list[str]:
    module = calibration.module
    ends = scalable_ends(module)
    peaks: dict[Node, torch.Tensor] = {}

    def see(node: Node, value: Any) -> None:
        if node in ends:
            peak = (
                value.abs().transpose(0, channel_axis(next(iter(node.users)))).reshape(len(_scale_of(ends[node])), -1)
            )
            peaks[node] = torch.maximum(peak.amax(1), peaks.get(node, torch.zeros(())))

    watch(module, calibration.few_arguments() if ends else (), see)
    for end, peak in peaks.items():
        # Half of the imbalance moves into the readers' weights, as in SmoothQuant.
        factors = (peak / peak.max().clamp(min=1e-12)).sqrt().clamp(min=1 / _MOST_SCALING).where(peak > 0, 1.0)
        _divide_outputs(ends[end], factors)
        for reader in list(end.users):
            _multiply_inputs(reader, factors)
    module.recompile()
    return [origin(end) or end.name for end in peaks]


def _positions(node: Node) -> tuple[int, int]:
    """The positions of the node's weight and bias among its arguments."""
    return (2, 3) if node.target == aten.layer_norm.default else (1, 2)


def _scale_of(node: Node) -> Any:
    """The stored tensor whose first axis scales the node's channels, or None."""
    if node.target not in (aten.batch_norm.default, aten.layer_norm.default):
        return weight_of(node)
    scale = stored(node.args[_positions(node)[0]]) if len(node.args) > _positions(node)[0] else None
    return scale if scale is not None and scale.dim() == 1 else None


def _scalable_end(node: Node) -> Node | None:
    """The node, or the ReLU after it, if only weighted layers read that, and all by its own channels."""
    if _scale_of(node) is None or any(bias is not None and stored(bias) is None for bias in _bias(node)):
        return None
    users = list(node.users)
    end = users[0] if len(users) == 1 and users[0].target in RELUS else node
    axis = -1 if node.target == aten.layer_norm.default else 1 - node.meta["val"].dim()
    axis = channel_axis(node) if weight_of(node) is not None else axis
    reads = (weight_of(user) is not None and user.args[0] is end and channel_axis(user) == axis for user in end.users)
    return end if end.users and all(reads) else None


def _bias(node: Node) -> tuple[Any, ...]:
    return tuple(node.args[_positions(node)[1] :][:1])


def _divide_outputs(node: Node, factors: torch.Tensor) -> None:
    for position in _positions(node):
        if position < len(node.args) and (value := stored(node.args[position])) is not None:
            store(node, position, value / factors.view(-1, *[1] * (value.dim() - 1)))


def _multiply_inputs(node: Node, factors: torch.Tensor) -> None:
    weight = weight_of(node)
    by_group = factors.view(-1, weight.shape[1])
    by_filter = by_group.repeat_interleave(len(weight) // len(by_group), 0)
    store(node, 1, weight * by_filter.view(*weight.shape[:2], *[1] * (weight.dim() - 2)))
