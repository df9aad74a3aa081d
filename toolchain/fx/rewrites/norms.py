"""Norms, in forms that the quantizer or the partitioner does not know."""

import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, constant, erase_unused, insert, quantized, replacement, reshaped, shape
from toolchain.fx.graphs import is_quantization, short_name
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import is_whole_program
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_INT8 = (-127, 127, torch.int8)


@rewrite()
def batch_norm_without_statistics(node: Node) -> Found:
    """A batch norm with `track_running_stats=False` crashes the quantizer.

    It is a group norm with a group for each channel, over the batch as one image.
    """
    if node.target != aten.batch_norm.default or (given := arguments(node))["running_mean"] is not None:
        return None
    batch, channels, *others = shape(node)

    def norm(x: Any, weight: Any, bias: Any) -> Any:
        rows = aten.reshape.default(x, [batch, channels, math.prod(others)])
        if batch > 1:
            rows = aten.reshape.default(aten.permute.default(rows, [1, 0, 2]), [1, channels, -1])
        rows = aten.group_norm.default(rows, channels, weight, bias, given["eps"])
        if batch > 1:
            rows = aten.permute.default(aten.reshape.default(rows, [channels, batch, -1]), [1, 0, 2])
        return aten.reshape.default(rows, list(shape(node)))

    return replacement(node, norm, given["input"], given["weight"], given["bias"])


@rewrite()
def instance_norm_as_other_norm(node: Node) -> Found:
    """An instance norm is not quantized. It is a batch norm if it keeps statistics, and a group norm otherwise."""
    if node.target != aten.instance_norm.default:
        return None
    given = arguments(node)
    source, affine, statistics = (
        given["input"],
        (given["weight"], given["bias"]),
        (given["running_mean"], given["running_var"]),
    )
    if not given["use_input_stats"]:
        return replacement(node, aten.batch_norm.default, source, *affine, *statistics, False, 0.0, given["eps"], False)
    if any(statistics):
        return "this instance norm updates its statistics; put it in evaluation mode"
    return replacement(node, aten.group_norm.default, source, shape(node)[1], *affine, given["eps"])


@rewrite()
def rms_norm_as_arithmetic(node: Node) -> Found:
    """`nn.RMSNorm` is not quantized, and stays on the CPU."""
    if node.target != aten.rms_norm.default:
        return None
    given = arguments(node)
    axes, count = list(range(-len(given["normalized_shape"]), 0)), math.prod(given["normalized_shape"])
    eps = torch.finfo(node.meta["val"].dtype).eps if given["eps"] is None else given["eps"]

    def norm(x: Any, weight: Any) -> Any:
        mean_square = aten.mul.Tensor(aten.sum.dim_IntList(aten.mul.Tensor(x, x), axes, True), 1 / count)
        result = aten.mul.Tensor(x, aten.rsqrt.default(aten.add.Tensor(mean_square, eps)))
        return result if weight is None else aten.mul.Tensor(result, weight)

    return replacement(node, norm, given["input"], given["weight"])


@rewrite()
def batch_norm_into_layer(node: Node) -> Found:
    """A batch norm after a shared, transposed or 3-D convolution or a linear layer is folded wrongly, or not at all."""
    if (affine := _affine(node)) is None or not _makes_its_channels(layer := node.args[0]) or _is_plain(layer, node):
        return None
    (factors, shifts), given = affine, arguments(layer)
    weight = _weights(given["weight"])
    bias = torch.zeros_like(shifts) if given["bias"] is None else _weights(given["bias"])
    if weight is None or bias is None:
        return None

    def fold() -> None:
        old = [*layer.args[1:3], *node.all_input_nodes[1:]]
        scaled = _scaled(layer, given, factors)
        layer.args = (layer.args[0], scaled, constant(layer, bias * factors + shifts), *layer.args[3:])
        node.replace_all_uses_with(layer)
        for unused in filter(None, (node, *old)):
            erase_unused(unused)

    return fold


@rewrite("for-npu")
def batch_norm_as_convolution(node: Node) -> Found:
    """Any other batch norm gets one scale for all channels, or is folded into a layer whose result others read."""
    if (affine := _affine(node)) is None or (_makes_its_channels(node.args[0]) and _is_plain(node.args[0], node)):
        return None
    batch, channels, *others = sizes = shape(node)

    def convolve(x: Any, weight: Any, bias: Any) -> Any:
        if len(sizes) == 4:
            return aten.conv2d.default(x, weight, bias, [1, 1], [0, 0], [1, 1], channels)
        image = reshaped(x, batch, channels, math.prod(others[:-1]), math.prod(others[-1:]))
        return reshaped(aten.conv2d.default(image, weight, bias, [1, 1], [0, 0], [1, 1], channels), *sizes)

    return replacement(node, convolve, node.args[0], affine[0].view(-1, 1, 1, 1), affine[1])


def _affine(node: Node) -> tuple[torch.Tensor, torch.Tensor] | None:
    """What a batch norm with constant statistics multiplies each channel by, and then adds."""
    if node.target != aten.batch_norm.default or not is_whole_program(node.graph):
        return None
    given, defaults = arguments(node), {"running_mean": None, "running_var": None, "weight": 1, "bias": 0}
    mean, variance, gain, shift = values = [
        _weights(given[name]) if given[name] else defaults[name] for name in defaults
    ]
    if given["training"] or any(value is None for value in values):
        return None
    factors = gain / (variance + given["eps"]).sqrt()
    return factors, shift - mean * factors


def _weights(node: Node) -> Any:
    """The value of a constant, which in a model that comes quantized may be stored as integers."""
    if not is_quantization(node):
        return constant_value(node)
    values = [_weights(given) if isinstance(given, Node) else given for given in node.args]
    is_constant = all(value is not None for value, given in zip(values, node.args, strict=True) if given is not None)
    return node.target(*values, **node.kwargs) if is_constant else None


def _makes_its_channels(layer: Node) -> bool:
    """Whether the batch norm alone reads a layer whose filters give axis 1."""
    name = short_name(layer)
    is_layer = name == "linear" or (name.startswith("conv") and name.endswith("d"))
    return is_layer and len(layer.users) == 1 and len(shape(layer)) == len(shape(layer.args[1]))


def _is_plain(layer: Node, norm: Node) -> bool:
    """The quantizer folds this form by itself, and overwrites its parameters to do so."""
    module, own = layer.graph.owning_module, layer.all_input_nodes[1:]
    parameters = dict(module.named_parameters(remove_duplicate=False))
    return (
        short_name(layer) in ("conv1d", "conv2d")
        and all(tensor.op == "get_attr" and len(tensor.users) == 1 for tensor in (*own, *norm.all_input_nodes[1:]))
        and all(tensor.target in parameters for tensor in own)
    )


def _scaled(layer: Node, given: dict[str, Any], factors: torch.Tensor) -> Node:
    """The layer's weights with each filter multiplied. Quantized ones keep their levels, and get other scales."""
    source = given["weight"]
    if "transpose" in short_name(layer):  # Its filters lie along axis 1, within each group.
        weight = _weights(source).unflatten(0, (given["groups"], -1))
        return constant(layer, (weight * factors.view(len(weight), 1, -1, *[1] * (weight.dim() - 3))).flatten(0, 1))
    by_filter = factors.view(-1, *[1] * (len(shape(source)) - 1))
    if not is_quantization(source):
        return constant(layer, _weights(source) * by_filter)
    steps = _weights(source.args[1]) if isinstance(source.args[1], Node) else torch.tensor(source.args[1])
    scales = (steps * factors.abs()).float().clamp(min=2**-32)
    levels = (_weights(source) * by_filter / scales.view_as(by_filter)).round().clamp(*_INT8[:2]).to(torch.int8)
    tensors = [constant(layer, value) for value in (levels, scales, torch.zeros(len(scales), dtype=torch.int64))]
    return insert(layer, quantized.dequantize_per_channel.default, *tensors, 0, *_INT8)


@rewrite()
def vector_norm_of_any_order(node: Node) -> Found:
    """A vector norm of an order other than 1 or 2 crashes the quantizer."""
    if node.target != aten.linalg_vector_norm.default or (given := arguments(node))["ord"] in (1, 2) or given["dtype"]:
        return None
    order, over = given["ord"], (given["dim"] or list(range(len(shape(node.args[0])))), given["keepdim"])

    def norm(x: Any) -> Any:
        if order == 0:
            return aten.sum.dim_IntList(aten.sign.default(aten.abs.default(x)), *over)
        if math.isinf(order):
            return (aten.amax.default if order > 0 else aten.amin.default)(aten.abs.default(x), *over)
        powers = aten.pow.Tensor_Scalar(aten.abs.default(x), order)
        return aten.pow.Tensor_Scalar(aten.sum.dim_IntList(powers, *over), 1 / order)

    return replacement(node, norm, node.args[0])
