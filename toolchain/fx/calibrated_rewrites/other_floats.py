"""The quantizer takes every float for one of 32 bits."""

import torch
from torch.fx import Node

from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibration import Calibration
from toolchain.rules import Found, rewrite


@rewrite("calibration")
def other_floats_unquantized(calibration: Calibration) -> Found:
    """An operator on float64, or a cast to bfloat16, crashes the build. It stays in float, on the CPU."""
    layers = [node for node in calibration.module.graph.nodes if origin(node) and _has_other_floats(node)]

    def leave_them() -> list[str]:
        calibration.stays_float = _has_other_floats
        return [origin(node) or "" for node in layers]

    return leave_them if layers else None


def _has_other_floats(node: Node) -> bool:
    if node.op == "output":
        return any(map(_has_other_floats, node.all_input_nodes))
    dtypes = {getattr(one.meta.get("val"), "dtype", None) for one in (node, *node.all_input_nodes)}
    return torch.float64 in dtypes or {torch.bfloat16, torch.float32} <= dtypes
