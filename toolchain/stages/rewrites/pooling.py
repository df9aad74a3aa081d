"""Average pools."""

import torch
from torch.fx import Node

aten = torch.ops.aten


def global_pool_as_mean(node: Node) -> bool:
    """Quantized, an adaptive pool crashes ExecuTorch on an input of rank 3, and leaves the U55 with a batch above 1."""
    if node.target != aten.adaptive_avg_pool2d.default or tuple(node.meta["val"].shape[-2:]) != (1, 1):
        return False
    shape = node.meta["val"].shape
    if len(shape) == 4 and shape[0] == 1:
        return False
    node.target, node.args, node.kwargs = aten.mean.dim, (node.args[0], [-2, -1], True), {}
    return True
