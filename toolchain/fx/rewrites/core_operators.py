"""What `run_decompositions` makes of layers. The quantizer knows only the layers, so these put them together again."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, gives_only_its_first, replacement, shape
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import is_whole_program
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_CONVOLUTIONS = (aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
_TRANSPOSED = (aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.conv_transpose3d.input)


def _convolution(given: dict[str, Any]) -> Any:
    rank, first = len(shape(given["weight"].node)) - 2, (given[name] for name in ("input", "weight", "bias", "stride"))
    if given["transposed"]:
        return _TRANSPOSED[rank - 1](
            *first, given["padding"], given["output_padding"], given["groups"], given["dilation"]
        )
    return _CONVOLUTIONS[rank - 1](*first, given["padding"], given["dilation"], given["groups"])


def _batch_norm(given: dict[str, Any]) -> Any:
    tensors = (given[name] for name in ("input", "weight", "bias", "running_mean", "running_var"))
    return aten.batch_norm.default(*tensors, False, given["momentum"], given["eps"], False)


def _in_order(layer: Any, *names: str) -> Any:
    """With no names, the layer takes the same arguments."""
    return lambda given: layer(*(given[name] for name in names or given))


_LAYERS = {
    aten.convolution.default: _convolution,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.native_layer_norm.default: _in_order(aten.layer_norm.default),
    aten.native_group_norm.default: _in_order(aten.group_norm.default, "input", "group", "weight", "bias", "eps"),
    aten.max_pool1d_with_indices.default: _in_order(aten.max_pool1d.default),
    aten.max_pool2d_with_indices.default: _in_order(aten.max_pool2d.default),
    aten.max_pool3d_with_indices.default: _in_order(aten.max_pool3d.default),
    aten._adaptive_avg_pool2d.default: _in_order(aten.adaptive_avg_pool2d.default),
    aten._adaptive_avg_pool3d.default: _in_order(aten.adaptive_avg_pool3d.default),
    aten._softmax.default: _in_order(aten.softmax.int, "input", "dim"),
    aten._log_softmax.default: _in_order(aten.log_softmax.int, "input", "dim"),
}


@rewrite()
def core_operator_as_layer(node: Node) -> Found:
    """In a program that was saved after `run_decompositions`, convolutions, norms and pools are not quantized."""
    if node.target not in _LAYERS or not gives_only_its_first(node):
        return None
    return replacement(node, _LAYERS[node.target], arguments(node))


@rewrite()
def product_as_linear(node: Node) -> Found:
    """A matrix product with constant weights, as in such a program or in GPT-2, gets one scale for all of them."""
    if node.target not in (aten.addmm.default, aten.mm.default, aten.matmul.default) or not is_whole_program(
        node.graph
    ):
        return None
    *bias, source, weight = node.args
    if len(shape(weight)) != 2 or any(factor != 1 for factor in node.kwargs.values()):
        return None
    if (values := constant_value(weight)) is None or not values.is_floating_point():
        return None
    if bias and (shape(bias[0]) != shape(weight)[1:] or constant_value(bias[0]) is None):
        return None
    return replacement(node, aten.linear.default, source, values.t(), *map(constant_value, bias))
