"""Concatenations."""

import torch
from torch.fx import Node

from toolchain.stages.common.graphs import is_quantization
from toolchain.stages.rewrites.editing import arguments

aten = torch.ops.aten
_TRANSPOSES = (aten.transpose.int, aten.permute.default, aten.t.default, aten.numpy_T.default)


def named_axis_of_cat(node: Node) -> bool:
    """Export leaves an axis of 0 out. Two passes that move a transpose past it then each add one, and so crash."""
    if node.target != aten.cat.default or arguments(node)["dim"] != 0 or not _is_transposed(node):
        return False
    node.args, node.kwargs = (node.args[0], -node.meta["val"].dim()), {}
    return True


def _is_transposed(node: Node) -> bool:
    return any(user.target in _TRANSPOSES or (is_quantization(user) and _is_transposed(user)) for user in node.users)
