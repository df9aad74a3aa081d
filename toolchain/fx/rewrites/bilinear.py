"""A bilinear layer, which gives `first @ weight[k] @ second` for each output k."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, replacement, shape
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import is_whole_program
from toolchain.rules import Found, rewrite

aten = torch.ops.aten


@rewrite()
def bilinear_as_linear(node: Node) -> Found:
    """`nn.Bilinear` is not quantized, and stays on the CPU."""
    if node.target != aten.bilinear.default or not is_whole_program(node.graph):
        return None
    given = arguments(node)
    if (weight := constant_value(given["weight"])) is None:
        return "a bilinear layer becomes a linear one only if its weights are constant"
    rows, columns = weight.shape[1:]

    def linear(first: Any, second: Any, flat_weight: Any, bias: Any) -> Any:
        pairs = aten.mul.Tensor(
            aten.reshape.default(first, [-1, rows, 1]), aten.reshape.default(second, [-1, 1, columns])
        )
        return aten.linear.default(aten.reshape.default(pairs, [*shape(node)[:-1], rows * columns]), flat_weight, bias)

    return replacement(node, linear, given["input1"], given["input2"], weight.flatten(1), given["bias"])
