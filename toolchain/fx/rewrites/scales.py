"""Operators in the quantized graph whose scales ExecuTorch would ignore, or lacks."""

import operator

import torch
from torch.fx import Node

from toolchain.fx.editing import constant, erase_unused, new_call, quantized, requantize
from toolchain.fx.graphs import grid_of, operator_name
from toolchain.fx.rewrites.pixels import is_cast_of_bytes
from toolchain.internals.fx import is_whole_program
from toolchain.rules import Found, rewrite

_QUANTIZE = quantized.quantize_per_tensor.default
_INT32 = (-(2**31) + 1, 2**31 - 1, torch.int32)


@rewrite("quantized")
def rescaled_negation(node: Node) -> Found:
    """A negation whose result has another scale than its input gives wrong values.

    TOSA's NEGATE has two zero points but no scale.
    """
    if node.target != torch.ops.aten.neg.default or (grid := grid_of(node.args[0])) is None:
        return None
    steps = grid.high - grid.low
    quantizes = [user for user in node.users if user.target == _QUANTIZE]
    others = [quantize for quantize in quantizes if abs(quantize.args[1] / grid.scale - 1) * steps > 0.5]
    dtype = node.args[0].args[5]
    mirrored = (
        grid.scale,
        -1 - grid.zero_point if dtype == torch.int8 else -grid.zero_point,
        grid.low,
        grid.high,
        dtype,
    )

    def rescale() -> None:
        for quantize in others:
            requantize(node, quantize, mirrored)

    return rescale if others else None


@rewrite("quantized")
def bytes_as_levels(node: Node) -> Found:
    """The cast of a `uint8` input to float runs on the CPU.

    It is dequantizing with a scale of 1, which the NPU can do.
    """
    if not is_cast_of_bytes(node) or node.args[0].op != "placeholder":
        return None
    if not node.users or any(user.target != _QUANTIZE for user in node.users):
        return None
    return new_call(node, quantized.dequantize_per_tensor.default, node.args[0], 1.0, 0, 0, 255, torch.uint8)


@rewrite("quantized")
def quantized_bias(node: Node) -> Found:
    """In a model that comes quantized, a float bias from a folded batch norm keeps its layer on the CPU."""
    is_layer = (operator_name(node) or "").startswith(("aten.conv", "aten.linear")) and len(node.args) > 2
    if not is_layer or not is_whole_program(node.graph) or getattr(bias := node.args[2], "op", None) != "get_attr":
        return None
    grid, weight, module = grid_of(node.args[0]), node.args[1], node.graph.owning_module
    values = operator.attrgetter(bias.target)(module).detach()
    if weight_grid := grid_of(weight):
        scales = torch.tensor(weight_grid.scale)
    elif weight.target == quantized.dequantize_per_channel.default:
        scales = operator.attrgetter(weight.args[1].target)(module)
    else:
        return None
    if grid is None or scales.numel() not in (1, len(values)):
        return None
    return lambda: _round_bias(node, values, (scales * grid.scale).float(), is_per_tensor=bool(weight_grid))


def _round_bias(node: Node, values: torch.Tensor, scales: torch.Tensor, *, is_per_tensor: bool) -> None:
    bias = node.args[2]
    levels = constant(node, (values.double() / scales).round().clamp(*_INT32[:2]).int())
    call: tuple[object, tuple[object, ...]]
    if is_per_tensor:
        call = (quantized.dequantize_per_tensor.default, (levels, float(scales), 0, *_INT32))
    else:
        zero_points = constant(node, torch.zeros(len(values), dtype=torch.int64))
        call = (quantized.dequantize_per_channel.default, (levels, constant(node, scales), zero_points, 0, *_INT32))
    with node.graph.inserting_before(node):
        node.update_arg(2, node.graph.call_function(*call))
    erase_unused(bias)
