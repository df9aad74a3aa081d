"""Resizing. In any mode it is a constant matrix along each axis, which is a linear layer."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, replacement, shape
from toolchain.fx.graphs import short_name
from toolchain.fx.rewrites.selection import has_whole_factors
from toolchain.internals.fx import is_whole_program
from toolchain.rules import U55, U85, Found, rewrite

aten = torch.ops.aten
_NATIVE_TO_A_U85 = (aten.upsample_bilinear2d.vec, aten.upsample_nearest2d.vec)


@rewrite("for-npu", U55 + U85)
def resize_as_linear(node: Node) -> Found:
    """Resizing in 1-D or 3-D, or in a mode such as bicubic, stays on the CPU."""
    return None if node.target in _NATIVE_TO_A_U85 else _as_linear(node)


@rewrite("for-npu", U55)
def bilinear_resize_as_linear(node: Node) -> Found:
    """Bilinear resizing, and nearest resizing by factors that are not whole, stays on the CPU of a U55 or U65."""
    is_copied = node.target == aten.upsample_nearest2d.vec and has_whole_factors(node)
    return _as_linear(node) if node.target in _NATIVE_TO_A_U85 and not is_copied else None


def _as_linear(node: Node) -> Found:
    if not short_name(node).lstrip("_").startswith("upsample_") or not node.target.__name__.endswith(".vec"):
        return None
    if not node.meta["val"].is_floating_point() or not is_whole_program(node.graph):
        return None
    matrices = {axis: _matrix(node, axis) for axis in range(2, len(shape(node)))}
    needed = {axis: matrix for axis, matrix in matrices.items() if not matrix.equal(torch.eye(len(matrix)))}
    # The axis that grows least goes first, so that the others have the fewest rows to work on.
    axes = sorted(needed, key=lambda axis: needed[axis].shape[0] / needed[axis].shape[1])

    def resize(x: Any, *weights: Any) -> Any:
        for axis, weight in zip(axes, weights, strict=True):
            if axis == len(shape(node)) - 1:
                x = aten.linear.default(x, weight)
            else:
                x = aten.transpose.int(aten.linear.default(aten.transpose.int(x, axis, -1), weight), axis, -1)
        return x

    return replacement(node, resize, node.args[0], *(needed[axis].to(node.meta["val"].dtype) for axis in axes))


def _matrix(node: Node, axis: int) -> torch.Tensor:
    """The operator itself tells what each element along the axis adds to each result."""
    given, length = arguments(node), shape(node.args[0])[axis]
    for name, neutral in (("output_size", 1), ("scale_factors", 1.0)):
        if given[name]:
            given[name] = [value if at == axis else neutral for at, value in enumerate(given[name], 2)]
    sizes = [length if at == axis else 1 for at in range(2, len(shape(node)))]
    given["input"] = torch.eye(length).view(1, length, *sizes)
    return node.target(*given.values()).reshape(length, -1).t()  # type: ignore[no-any-return]
