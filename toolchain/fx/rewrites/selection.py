"""A U55 cannot select or gather. Where what is picked is known in advance, products and slices do the same."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, erase_unused, quantized, replacement, shape
from toolchain.fx.graphs import grid_of
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import is_whole_program
from toolchain.rules import U55, Found, rewrite

aten = torch.ops.aten
_MOST_SLICES = 32


@rewrite("for-npu", U55)
def constant_mask_as_product(node: Node) -> Found:
    """`tril`, `triu`, or `masked_fill` with a constant mask, stays on the CPU."""
    if node.target not in (aten.masked_fill.Scalar, aten.tril.default, aten.triu.default) or not _is_float(node):
        return None
    given = arguments(node)
    if node.target != aten.masked_fill.Scalar:
        hidden = ~node.target(torch.ones(shape(node)[-2:], dtype=torch.bool), given["diagonal"])
    elif (hidden := constant_value(given["mask"])) is None:
        return "a U55 or U65 masks only by a constant; add a mask of large negative values instead, or use a U85"
    zeros = torch.zeros(hidden.shape, dtype=node.meta["val"].dtype)
    keep = zeros.masked_fill(~hidden, 1)
    fill = zeros.masked_fill(hidden, given["value"]) if given.get("value") else None

    def masked(x: Any, keep: Any, fill: Any) -> Any:
        return aten.mul.Tensor(x, keep) if fill is None else aten.add.Tensor(aten.mul.Tensor(x, keep), fill)

    return replacement(node, masked, given["input"], keep, fill)


@rewrite("for-npu", U55)
def constant_indices_as_slices(node: Node) -> Found:
    """Indexing one axis by a constant list stays on the CPU."""
    if node.target == aten.index_select.default:
        axis, index = node.args[1:]
    elif node.target == aten.index.Tensor and not any(node.args[1][:-1]):
        axis, index = len(node.args[1]) - 1, node.args[1][-1]
    else:
        return None
    if not _is_float(node) or (value := constant_value(index)) is None or value.dim() != 1 or value.dtype == torch.bool:
        return None
    runs: list[list[int]] = []
    for position in (value % shape(node.args[0])[axis]).tolist():
        if runs and runs[-1][1] == position:
            runs[-1][1] += 1
        else:
            runs.append([position, position + 1])
    if len(runs) > _MOST_SLICES:
        return f"its indices form {len(runs)} runs, and only {_MOST_SLICES} become slices; sort them, or use a U85"

    def gather(x: Any) -> Any:
        return aten.cat.default([aten.slice.Tensor(x, axis, *run) for run in runs], axis)

    return replacement(node, gather, node.args[0]) if runs else None


@rewrite("for-npu", U55)
def nearest_as_copies(node: Node) -> Found:
    """Nearest upsampling by whole factors other than 2, 4 or 8 stays on the CPU."""
    if node.target != aten.upsample_nearest2d.vec or not _is_float(node) or not has_whole_factors(node):
        return None
    (batch, channels, height, width), (*_, new_height, new_width) = shape(node.args[0]), shape(node)
    down, across = new_height // height, new_width // width
    if down == across and down in (2, 4, 8) and batch == 1:
        return None

    def upsample(x: Any) -> Any:
        wide = aten.cat.default([aten.reshape.default(x, [batch * channels, height, width, 1])] * across, 3)
        rows = aten.reshape.default(wide, [batch * channels, height, 1, new_width])
        return aten.reshape.default(aten.cat.default([rows] * down, 2), list(shape(node)))

    return replacement(node, upsample, node.args[0])


def has_whole_factors(node: Node) -> bool:
    """Whether nearest upsampling makes a few copies of each row and column."""
    factors = [new / old for new, old in zip(shape(node)[2:], shape(node.args[0])[2:], strict=True)]
    return all(factor in range(1, _MOST_SLICES + 1) for factor in factors) and node.args[2] in (None, factors)


def _is_float(node: Node) -> bool:
    return bool(node.meta["val"].is_floating_point()) and is_whole_program(node.graph)


@rewrite("quantized", U55)
def lookup_in_integers(node: Node) -> Found:
    """To look up an embedding, the CPU dequantizes the whole table into RAM in every run."""
    if node.target not in (aten.index_select.default, aten.embedding.default) or not is_whole_program(node.graph):
        return None
    table, index = node.args[0], node.all_input_nodes[-1]
    if not grid_of(table) or table.args[0].op != "get_attr" or constant_value(index) is not None:
        return None
    same_grid = (quantized.quantize_per_tensor.default, table.args[1:])
    if any((user.target, user.args[1:]) != same_grid for user in node.users):
        return None

    def look_up() -> None:
        node.update_arg(0, table.args[0])
        node.meta["val"] = node.meta["val"].to(table.args[5])
        for quantize in list(node.users):
            quantize.replace_all_uses_with(node)
            node.graph.erase_node(quantize)
        erase_unused(table)

    return look_up
