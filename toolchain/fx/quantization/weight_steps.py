"""Rounds the weights of some layers more coarsely than 8 bits allow. Vela then compresses them better."""

import functools
from typing import Any

from torch.fx import GraphModule, Node

from toolchain.fx.quantization.layers import name_of
from toolchain.fx.quantization.observers import observer_at
from toolchain.fx.quantization.weighted import WEIGHTED, stored


def weighted_layers(prepared: GraphModule, names: dict[str, str]) -> list[tuple[str, Node]]:
    """The layers with stored weights that will be rounded, each with its name in a tuning."""
    layers = (node for node in prepared.graph.nodes if node.target in WEIGHTED and observer_at(node.args[1]))
    return [
        (name, node) for node in layers if (name := name_of(node, names)) and stored(node.args[1].args[0]) is not None
    ]


def coarse_steps(observer: Any, factor: float) -> Any:
    """All channels feed one grid, so those with small weights gain less from fine steps than the others."""
    steps = observer.calculate_qparams()[0]
    return factor * (steps * steps.median()).sqrt()


def coarsen(layers: list[tuple[str, Node]], factors: dict[str, float]) -> None:
    for observer, factor in {
        observer_at(node.args[1]): factors[name] for name, node in layers if factors.get(name, 1) > 1
    }.items():
        steps, zero_points = observer.calculate_qparams()
        observer.calculate_qparams = functools.partial(
            tuple, (steps.maximum(coarse_steps(observer, factor)), zero_points)
        )
