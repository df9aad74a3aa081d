"""Concatenations."""

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, new_call
from toolchain.fx.graphs import is_quantization
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_TRANSPOSES = (aten.transpose.int, aten.permute.default, aten.t.default, aten.numpy_T.default)


@rewrite("quantized")
def named_axis_of_cat(node: Node) -> Found:
    """A concatenation along the first axis that is then transposed may crash `lower`.

    Export leaves an axis of 0 out, and two passes that move a transpose past the node then each add one.
    """
    if node.target != aten.cat.default or arguments(node)["dim"] != 0 or not _is_transposed(node):
        return None
    return new_call(node, node.target, node.args[0], -node.meta["val"].dim())


def _is_transposed(node: Node) -> bool:
    return any(user.target in _TRANSPOSES or (is_quantization(user) and _is_transposed(user)) for user in node.users)
