"""A camera's frame as it arrives: unsigned bytes, channels last, and normalized inside the model."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import replacement, shape
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import is_whole_program
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_MOVE_DATA = (
    *(aten.permute.default, aten.transpose.int, aten.reshape.default, aten.view.default, aten.unsqueeze.default),
    *(aten.squeeze.dim, aten.slice.Tensor, aten.select.int, aten.contiguous.default, aten.flip.default),
)
_AFFINE = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)


@rewrite()
def bytes_cast_first(node: Node) -> Found:
    """A `uint8` input that is moved about before its cast to float is moved on the CPU."""
    if not is_cast_of_bytes(node):
        return None
    moves, source = [], node.args[0]
    while source.target in _MOVE_DATA:
        moves.append(source)
        source = source.args[0]
    if not moves or source.op != "placeholder":
        return None

    def cast_and_move(x: Any) -> Any:
        x = aten.to.dtype(x, torch.float32)
        for move in reversed(moves):
            target = aten.reshape.default if move.target == aten.view.default else move.target
            x = target(x, *move.args[1:], **move.kwargs)
        return x

    return replacement(node, cast_and_move, source)


def is_cast_of_bytes(node: Node) -> bool:
    if node.target not in (aten.to.dtype, aten.to.dtype_layout, aten._to_copy.default):
        return False
    types = [getattr(side.meta.get("val"), "dtype", None) for side in (node.args[0], node)]
    return types == [torch.uint8, torch.float32]


@rewrite()
def pixel_normalization(node: Node) -> Found:
    """Scaling and shifting each channel of a `uint8` input takes many times the cycles of one depthwise convolution."""
    if not _is_affine(node) or not is_whole_program(node.graph) or any(map(_is_affine, node.users)):
        return None
    steps, source = [], node
    while _is_affine(source) and (source is node or len(source.users) == 1):
        steps.append(source)
        source = source.args[0]
    origin = source
    while origin.target in _MOVE_DATA:
        origin = origin.args[0]
    if not is_cast_of_bytes(origin) or all(not isinstance(step.args[1], Node) for step in steps):
        return None
    channels = shape(node)[1]
    at_0_and_1 = torch.arange(2, dtype=torch.float64).view(2, 1, 1, 1).expand(2, channels, 1, 1)
    for step in reversed(steps):
        at_0_and_1 = step.target(at_0_and_1, _operand(step), **step.kwargs)
    weight, bias = (at_0_and_1[1] - at_0_and_1[0]).view(channels, 1, 1, 1).float(), at_0_and_1[0].flatten().float()

    def convolve(x: Any, *constants: Any) -> Any:
        return aten.conv2d.default(x, *constants, [1, 1], [0, 0], [1, 1], channels)

    return replacement(node, convolve, source, weight, bias)


def _operand(node: Node) -> Any:
    return constant_value(node.args[1]) if isinstance(node.args[1], Node) else node.args[1]


def _is_affine(node: Node) -> bool:
    """Whether it scales or shifts each channel of an image by a constant."""
    if node.target not in _AFFINE or len(shape(node)) != 4 or not isinstance(node.args[0], Node):
        return False
    if (operand := _operand(node)) is None or shape(node.args[0]) != shape(node):
        return False
    sizes = (1, 1, 1, 1, *torch.as_tensor(operand).shape)
    return sizes[-4] == sizes[-2] == sizes[-1] == 1
