"""Operators in the quantized graph whose scales ExecuTorch would ignore, or lacks."""

import operator

import torch
from torch.fx import Node

from toolchain.internals.fx import is_whole_program
from toolchain.stages.common.graphs import grid_of, operator_name
from toolchain.stages.rewrites.editing import constant, erase_unused, quantized, requantize
from toolchain.stages.rewrites.pixels import is_cast_of_bytes

_QUANTIZE = quantized.quantize_per_tensor.default
_INT32 = (-(2**31) + 1, 2**31 - 1, torch.int32)


def rescaled_negation(node: Node) -> bool:
    """TOSA's NEGATE has two zero points but no scale, and ExecuTorch uses it even where the scales differ."""
    if node.target != torch.ops.aten.neg.default or (grid := grid_of(node.args[0])) is None:
        return False
    steps = grid.high - grid.low
    others = [one for one in node.users if one.target == _QUANTIZE and abs(one.args[1] / grid.scale - 1) * steps > 0.5]
    dtype = node.args[0].args[5]
    mirrored = (
        grid.scale,
        -1 - grid.zero_point if dtype == torch.int8 else -grid.zero_point,
        grid.low,
        grid.high,
        dtype,
    )
    for quantize in others:
        requantize(node, quantize, mirrored)
    return bool(others)


def bytes_as_levels(node: Node) -> bool:
    """Casting unsigned bytes to float is dequantizing them with a scale of 1, which the NPU can do."""
    if not is_cast_of_bytes(node) or node.args[0].op != "placeholder":
        return False
    if not node.users or any(user.target != _QUANTIZE for user in node.users):
        return False
    node.target, node.kwargs = quantized.dequantize_per_tensor.default, {}
    node.args = (node.args[0], 1.0, 0, 0, 255, torch.uint8)
    return True


def quantized_bias(node: Node) -> bool:
    """Training folds a batch norm into a convolution without a bias, and leaves the new bias in float."""
    is_layer = (operator_name(node) or "").startswith(("aten.conv", "aten.linear")) and len(node.args) > 2
    if not is_layer or not is_whole_program(node.graph) or getattr(bias := node.args[2], "op", None) != "get_attr":
        return False
    grid, weight, module = grid_of(node.args[0]), node.args[1], node.graph.owning_module
    values = operator.attrgetter(bias.target)(module).detach()
    if weight_grid := grid_of(weight):
        scales = torch.tensor(weight_grid.scale)
    elif weight.target == quantized.dequantize_per_channel.default:
        scales = operator.attrgetter(weight.args[1].target)(module)
    else:
        return False
    if grid is None or scales.numel() not in (1, len(values)):
        return False
    scales = (scales * grid.scale).float()
    levels = constant(node, (values.double() / scales).round().clamp(*_INT32[:2]).int())
    call: tuple[object, tuple[object, ...]]
    if weight_grid:
        call = (quantized.dequantize_per_tensor.default, (levels, float(scales), 0, *_INT32))
    else:
        zero_points = constant(node, torch.zeros(len(values), dtype=torch.int64))
        call = (quantized.dequantize_per_channel.default, (levels, constant(node, scales), zero_points, 0, *_INT32))
    with node.graph.inserting_before(node):
        node.update_arg(2, node.graph.call_function(*call))
    erase_unused(bias)
    return True
