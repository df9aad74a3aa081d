"""A pad shares its input's scale, so a value far below the data would leave the data only a few steps."""

import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments
from toolchain.fx.graphs import origin, short_name
from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.weighted import watch
from toolchain.internals.fx import is_view
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_PADS = (aten.pad.default, aten.constant_pad_nd.default)


@rewrite("calibration")
def pad_below_the_data(calibration: Calibration) -> Found:
    """A pad of a large negative value before a max pool takes the whole quantized range.

    If it wins no window, any value up to the lowest of the data does the same. The grid clips the data there anyway.
    """
    module = calibration.module
    pads = {node: pool for node in module.graph.nodes if _value(node) < 0 and (pool := _last_pool(node))}
    lowest: dict[Node, float] = {}

    def see(node: Node, value: Any) -> None:
        if node in pads.values() or any(node is pad.args[0] for pad in pads):
            lowest[node] = min(lowest.get(node, math.inf), float(value.min()))

    watch(module, calibration.every_argument() if pads else (), see)
    floors = {pad: min(0.0, lowest[pad.args[0]]) for pad in pads}
    needless = [pad for pad, pool in pads.items() if _value(pad) < floors[pad] <= lowest[pool]]

    def raise_them() -> list[str]:
        for pad in needless:
            pad.args, pad.kwargs = tuple((arguments(pad) | {"value": floors[pad]}).values()), {}
        module.recompile()
        return [origin(pad) or pad.name for pad in needless]

    return raise_them if needless else None


def _value(node: Node) -> float:
    return float(arguments(node)["value"] or 0) if node.target in _PADS else 0


def _last_pool(node: Node) -> Node | None:
    """A pool in 3-D, or with a wide stride, has become several, with views between them."""
    pool = None
    while len(node.users) == 1:
        node = next(iter(node.users))
        if short_name(node).startswith(("max_pool", "amax")):
            pool = node
        elif not is_view(node) or not torch.is_tensor(node.meta.get("val")) or short_name(node).endswith("_"):
            break
    return pool
