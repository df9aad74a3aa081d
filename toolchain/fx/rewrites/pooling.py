"""Pools."""

import contextlib
import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, gives_only_its_first, listed, replacement, reshaped, shape
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_LARGEST_U55_STRIDE = 3
_AS_2D = {
    aten.max_pool1d.default: aten.max_pool2d.default,
    aten.avg_pool1d.default: aten.avg_pool2d.default,
    aten.adaptive_avg_pool1d.default: aten.adaptive_avg_pool2d.default,
}
_ADAPTIVE_MAX_POOLS = (
    aten.adaptive_max_pool1d.default,
    aten.adaptive_max_pool2d.default,
    aten.adaptive_max_pool3d.default,
)
_NEUTRAL_ALONG_HEIGHT = {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1, "output_size": 1}


@rewrite()
def pad_inside_max_pool(node: Node) -> Found:
    """A pad of minus infinity before a max pool takes the whole quantized range."""
    pad = node.args[0] if node.target in (aten.max_pool1d.default, aten.max_pool2d.default) else None
    if not isinstance(pad, Node) or pad.target not in (aten.pad.default, aten.constant_pad_nd.default):
        return None
    padding, given, rank = arguments(pad), arguments(node), 1 if node.target == aten.max_pool1d.default else 2
    is_lowest = (padding["value"] or 0) <= torch.finfo(pad.meta["val"].dtype).min
    sides = [*padding["pad"], *[0] * (2 * rank - len(padding["pad"]))]
    kernel = listed(given["kernel_size"], rank)
    if not is_lowest or len(sides) > 2 * rank or min(sides) < 0 or set(listed(given["dilation"], rank)) != {1}:
        return None
    by_axis = [sides[2 * axis : 2 * axis + 2] for axis in reversed(range(rank))]
    if any(
        max(pair) + own >= size for pair, own, size in zip(by_axis, listed(given["padding"], rank), kernel, strict=True)
    ):
        return "a window holds nothing but padding, and so gives minus infinity; pad by less than the kernel"
    source, stride = padding["input"], listed(given["stride"] or kernel, rank)
    own_padding = [before for before, _ in by_axis]

    def has_the_same_windows(ceil_mode: bool) -> bool:
        if any(listed(given["padding"], rank)) or any(
            2 * side > size for side, size in zip(own_padding, kernel, strict=True)
        ):
            return False
        with contextlib.suppress(RuntimeError):
            empty = torch.empty(shape(source), device="meta")
            return bool(node.target(empty, kernel, stride, own_padding, [1] * rank, ceil_mode).shape == shape(node))
        return False

    def pool(x: Any) -> Any:
        for ceil_mode in filter(has_the_same_windows, (False, True)):
            return node.target(x, kernel, stride, own_padding, [1] * rank, ceil_mode)
        # Any window that holds padding also holds the edge beside it, so repeating the edge changes no maximum.
        for axis, (before, after) in enumerate(by_axis, len(shape(source)) - rank):
            size = shape(source)[axis]
            first, last = (
                [aten.slice.Tensor(x, axis, at, at + 1)] * count if count else []
                for at, count in ((0, before), (size - 1, after))
            )
            x = aten.cat.default([*first, x, *last], axis) if before or after else x
        return node.target(x, *list(given.values())[1:])

    return replacement(node, pool, source)


@rewrite()
def pool_1d_as_2d(node: Node) -> Found:
    """A 1-D pool is not quantized, and stays on the CPU."""
    if node.target not in _AS_2D:
        return None
    given = arguments(node)
    source = given.pop("input")
    for name, neutral in _NEUTRAL_ALONG_HEIGHT.items():
        if name in given:
            given[name] = [neutral, *listed(given[name] or (given["kernel_size"][1:] if name == "stride" else 0), 1)]
    *batch, channels, length = shape(source)

    def pool(x: Any) -> Any:
        image = aten.reshape.default(x, [*(batch or [1]), channels, 1, length])
        return aten.reshape.default(_AS_2D[node.target](image, *given.values()), list(shape(node)))

    return replacement(node, pool, source)


@rewrite()
def pool_without_batch(node: Node) -> Found:
    """An average pool of an image without a batch axis crashes the quantizer."""
    if node.target != aten.avg_pool2d.default or len(shape(node)) != 3:
        return None

    def pool(x: Any) -> Any:
        return reshaped(node.target(reshaped(x, 1, *shape(node.args[0])), *node.args[1:], **node.kwargs), *shape(node))

    return replacement(node, pool, node.args[0])


@rewrite()
def global_pool_as_mean(node: Node) -> Found:
    """An adaptive pool to 1x1 crashes on an input of rank 3, and leaves a U55 with a batch above 1."""
    if node.target != aten.adaptive_avg_pool2d.default or shape(node)[-2:] != (1, 1):
        return None
    if len(shape(node)) == 4 and shape(node)[0] == 1:
        return None
    return replacement(node, lambda x: aten.mean.dim(x, [-2, -1], True), node.args[0])


@rewrite()
def adaptive_pool_with_batch(node: Node) -> Found:
    """An adaptive pool to a larger size has the same two faults.

    A pool treats all planes alike, so they can be channels.
    """
    if node.target != aten.adaptive_avg_pool2d.default or (len(shape(node)) == 4 and shape(node)[0] == 1):
        return None

    def pool(x: Any) -> Any:
        image = aten.reshape.default(x, [1, -1, *shape(node.args[0])[-2:]])
        return aten.reshape.default(aten.adaptive_avg_pool2d.default(image, list(shape(node)[-2:])), list(shape(node)))

    return replacement(node, pool, node.args[0])


@rewrite()
def adaptive_max_pool_as_windows(node: Node) -> Found:
    """An adaptive max pool is not quantized, and stays on the CPU."""
    if node.target not in _ADAPTIVE_MAX_POOLS:
        return None
    if not gives_only_its_first(node):
        return "an NPU does not say where a maximum lies; pool without `return_indices`"
    sizes, wanted = list(shape(node.args[0])), shape(node)

    def pool(x: Any) -> Any:
        for axis in reversed(range(len(sizes))):
            if (length := sizes[axis]) != (count := wanted[axis]):
                x = _maxima_down(reshaped(x, 1, math.prod(sizes[:axis]), length, -1), length, count)
                sizes[axis] = count
        return reshaped(x, *wanted)

    return replacement(node, pool, node.args[0])


def _maxima_down(image: Any, length: int, count: int) -> Any:
    """Pools along the height. Windows that differ in size or in spacing are taken one by one."""
    windows = [(at * length // count, -(-(at + 1) * length // count)) for at in range(count)]
    size, step = windows[0][1], windows[1][0] if count > 1 else 0
    if step and windows == [(at * step, at * step + size) for at in range(count)]:
        return aten.max_pool2d.default(image, [size, 1], [step, 1])
    if count == 1:
        return aten.amax.default(image, [2], True)
    return aten.cat.default([aten.amax.default(aten.slice.Tensor(image, 2, *ends), [2], True) for ends in windows], 2)


@rewrite()
def single_window_stride(node: Node) -> Found:
    """A pool's stride above 3 leaves a U55, even along an axis with one window."""
    if node.target not in (aten.avg_pool2d.default, aten.max_pool2d.default):
        return None
    given = arguments(node)
    source = given.pop("input")
    kernel, padding = listed(given["kernel_size"], 2), listed(given["padding"], 2)
    stride, dilation = listed(given["stride"] or kernel, 2), listed(given.get("dilation", 1), 2)
    needed = {}
    for axis in (0, 1):
        size, span = shape(source)[axis - 2], dilation[axis] * (kernel[axis] - 1) + 1
        # With a stride of 1, whatever lies beyond the one window would make more of them, so it is cut off.
        fits = span == size + 2 * padding[axis] or (padding[axis] == 0 and span < size)
        if stride[axis] > _LARGEST_U55_STRIDE and shape(node)[axis - 2] == 1 and fits:
            stride[axis], needed[axis - 2] = 1, min(size, span)
    if not needed:
        return None

    def pool(x: Any) -> Any:
        for axis, length in needed.items():
            if length < shape(source)[axis]:
                x = aten.slice.Tensor(x, len(shape(source)) + axis, 0, length)
        return node.target(x, *(given | {"stride": stride}).values())

    return replacement(node, pool, source)
