"""A U55 cannot select or gather. Where what is picked is known in advance, products and slices do the same."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.internals.fx import is_whole_program
from toolchain.stages.rewrites.constants import constant_value
from toolchain.stages.rewrites.editing import arguments, constant, erase_unused, replace, shape

aten = torch.ops.aten
_MOST_SLICES = 32


def constant_mask_as_product(node: Node) -> bool:
    if node.target not in (aten.masked_fill.Scalar, aten.tril.default, aten.triu.default) or not _is_float(node):
        return False
    given = arguments(node)
    if node.target != aten.masked_fill.Scalar:
        hidden = ~node.target(torch.ones(shape(node)[-2:], dtype=torch.bool), given["diagonal"])
    elif (hidden := constant_value(given["mask"])) is None:
        return False
    zeros = torch.zeros(hidden.shape, dtype=node.meta["val"].dtype)
    keep = constant(node, zeros.masked_fill(~hidden, 1))
    fill = constant(node, zeros.masked_fill(hidden, given["value"])) if given.get("value") else None

    def masked(x: Any, keep: Any, fill: Any) -> Any:
        return aten.mul.Tensor(x, keep) if fill is None else aten.add.Tensor(aten.mul.Tensor(x, keep), fill)

    replace(node, masked, given["input"], keep, fill)
    if "mask" in given:
        erase_unused(given["mask"])
    return True


def constant_indices_as_slices(node: Node) -> bool:
    if node.target == aten.index_select.default:
        axis, index = node.args[1:]
    elif node.target == aten.index.Tensor and not any(node.args[1][:-1]):
        axis, index = len(node.args[1]) - 1, node.args[1][-1]
    else:
        return False
    if not _is_float(node) or (value := constant_value(index)) is None or value.dim() != 1 or value.dtype == torch.bool:
        return False
    runs: list[list[int]] = []
    for position in (value % shape(node.args[0])[axis]).tolist():
        if runs and runs[-1][1] == position:
            runs[-1][1] += 1
        else:
            runs.append([position, position + 1])
    if not 0 < len(runs) <= _MOST_SLICES:
        return False
    replace(node, lambda x: aten.cat.default([aten.slice.Tensor(x, axis, *run) for run in runs], axis), node.args[0])
    erase_unused(index)
    return True


def nearest_as_copies(node: Node) -> bool:
    """A U55 upsamples by 2, 4 or 8, and by the same along both axes."""
    if node.target != aten.upsample_nearest2d.vec or not _is_float(node):
        return False
    (batch, channels, height, width), (*_, new_height, new_width) = shape(node.args[0]), shape(node)
    down, across = new_height // height, new_width // width
    is_whole = (down * height, across * width) == (new_height, new_width) and node.args[2] in (None, [down, across])
    if not is_whole or (down == across and down in (1, 2, 4, 8)) or max(down, across) > _MOST_SLICES:
        return False

    def upsample(x: Any) -> Any:
        wide = aten.cat.default([aten.reshape.default(x, [batch * channels, height, width, 1])] * across, 3)
        rows = aten.reshape.default(wide, [batch * channels, height, 1, new_width])
        return aten.reshape.default(aten.cat.default([rows] * down, 2), list(shape(node)))

    return replace(node, upsample, node.args[0])


def _is_float(node: Node) -> bool:
    return bool(node.meta["val"].is_floating_point()) and is_whole_program(node.graph)
