"""Strides, batches and axes that an NPU does not have. These rewrites cost cycles, so only such an NPU gets them."""

import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, listed, replacement, shape
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import is_whole_program
from toolchain.rules import U55, U85, Found, rewrite

aten = torch.ops.aten
_LARGEST_STRIDE = 3
# Up to here, multiplying by the zeros takes less time than spreading the input out.
_MOST_PAIRS_OF_CHANNELS = 32 * 32
_POOLS = (aten.avg_pool2d.default, aten.max_pool2d.default)
_FORWARDS = {
    aten.conv_transpose1d.default: aten.conv1d.default,
    aten.conv_transpose2d.input: aten.conv2d.default,
    aten.conv_transpose3d.input: aten.conv3d.default,
}


@rewrite("for-npu", U55)
def average_pool_with_batch(node: Node) -> Found:
    """An average pool of a batch above 1 stays on the CPU.

    A pool treats all planes alike, so the batch can be more channels.
    """
    if node.target != aten.avg_pool2d.default or len(shape(node)) != 4 or shape(node)[0] == 1:
        return None

    def pool(x: Any) -> Any:
        image = aten.reshape.default(x, [1, -1, *shape(node.args[0])[-2:]])
        return aten.reshape.default(node.target(image, *node.args[1:], **node.kwargs), list(shape(node)))

    return replacement(node, pool, node.args[0])


@rewrite("for-npu", U55)
def flip_as_height(node: Node) -> Found:
    """A flip of any axis but an image's channels or height stays on the CPU.

    Any axis is the height of some view.
    """
    if node.target != aten.flip.default:
        return None
    sizes = shape(node)
    axes = [axis % len(sizes) for axis in node.args[1]] if sizes else []
    if not axes or (len(sizes) == 4 and set(axes) <= {1, 2}):
        return None

    def flip(x: Any) -> Any:
        for axis in axes:
            image = aten.reshape.default(x, [1, math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])])
            x = aten.flip.default(image, [2])
        return aten.reshape.default(x, list(sizes))

    return replacement(node, flip, node.args[0])


@rewrite("for-npu", U55)
def wide_max_pool(node: Node) -> Found:
    """A max pool with a stride above 3 stays on the CPU. It becomes several pools."""
    if node.target != aten.max_pool2d.default:
        return None
    given = arguments(node)
    kernel = listed(given["kernel_size"], 2)
    stride = listed(given["stride"] or kernel, 2)
    if max(stride) <= _LARGEST_STRIDE or given["ceil_mode"] or any(listed(given["padding"], 2)):
        return None
    pools = []
    while max(stride) > _LARGEST_STRIDE:
        steps = [_largest_step(along_axis) for along_axis in stride]
        if any(size < step or (step == 1 < whole) for size, step, whole in zip(kernel, steps, stride, strict=True)):
            return None
        pools.append(([step + size % step for size, step in zip(kernel, steps, strict=True)], steps))
        kernel, stride = ([size // step for size, step in zip(whole, steps, strict=True)] for whole in (kernel, stride))

    def pool(x: Any) -> Any:
        for sizes, steps in (*pools, (kernel, stride)):
            x = aten.max_pool2d.default(x, sizes, steps)
        return x

    return replacement(node, pool, given["input"]) if set(listed(given["dilation"], 2)) == {1} else None


@rewrite("for-npu", U55)
def wide_stride(node: Node) -> Found:
    """Any other pool with a stride above 3 stays on the CPU. It takes smaller steps, and keeps every nth result."""
    if node.target not in _POOLS:
        return None
    given = arguments(node)
    source, stride = given.pop("input"), listed(given["stride"] or given["kernel_size"], 2)
    if max(stride) <= _LARGEST_STRIDE:
        return None
    given["stride"] = steps = [_largest_step(along_axis) for along_axis in stride]
    sizes = list(node.target(torch.empty(shape(source), device="meta"), *given.values()).shape)
    thinning = {len(sizes) - 2 + axis: stride[axis] // steps[axis] for axis in (0, 1)}
    if any((shape(node)[axis] - 1) * nth >= sizes[axis] for axis, nth in thinning.items()):
        return "`ceil_mode` gives a last window that a smaller stride does not reach; pad the input instead"

    def pool(x: Any) -> Any:
        x = node.target(x, *given.values())
        for axis, nth in thinning.items():
            x = every_nth(x, sizes, axis, nth, shape(node)[axis])
            sizes[axis] = shape(node)[axis]
        return x

    return replacement(node, pool, source)


@rewrite("for-npu", U55 + U85)
def small_groups_as_one(node: Node) -> Found:
    """A small transposed convolution with groups stays on the CPU. It is one without, whose other weights are zero."""
    if node.target != aten.conv_transpose2d.input or (given := arguments(node))["groups"] == 1:
        return None
    weight, groups = constant_value(given["weight"]), given["groups"]
    if weight is None or len(weight) * weight.shape[1] * groups > _MOST_PAIRS_OF_CHANNELS:
        return None
    blocks = weight.detach().unflatten(0, (groups, -1))
    given |= {
        "weight": torch.einsum("giohw,gk->gikohw", blocks, torch.eye(groups, dtype=weight.dtype))
        .flatten(2, 3)
        .flatten(0, 1),
        "groups": 1,
    }
    return replacement(node, node.target, *given.values())


@rewrite("for-npu", U55)
def transposed_convolution_stride(node: Node) -> Found:
    """A transposed convolution in 1-D or 3-D, or with groups, dilation or a stride above 2, stays on the CPU."""
    return _as_convolution(node, native_strides=([1, 1], [2, 2]))


@rewrite("for-npu", U85)
def transposed_convolution_form(node: Node) -> Found:
    """A transposed convolution in 1-D or 3-D, or with groups or dilation, stays on the CPU of a U85 too."""
    return _as_convolution(node, native_strides=None)


@rewrite("for-16-bits", U55)
def transposed_convolution_in_16_bits(node: Node) -> Found:
    """Vela refuses a 16-bit transposed convolution with a stride of 2."""
    return _as_convolution(node, native_strides=([1, 1],))


def _as_convolution(node: Node, native_strides: tuple[list[int], ...] | None) -> Found:
    """A transposed convolution is an ordinary one, by the mirrored kernel, of the input with zeros put in between."""
    if node.target not in _FORWARDS or not is_whole_program(node.graph):
        return None
    given = arguments(node)
    rank, sizes = len(shape(given["weight"])) - 2, list(shape(given["input"]))
    stride, padding, dilation = (listed(given[name], rank) for name in ("stride", "padding", "dilation"))
    is_native = rank == 2 and stride in (native_strides or [stride]) and dilation == [1, 1] and given["groups"] == 1
    is_native = is_native and not (1 in sizes[2:] and any(padding))  # Vela refuses to crop what one element gives.
    if is_native or len(sizes) != rank + 2:
        return None
    if (weight := constant_value(given["weight"])) is None:
        return "an NPU takes this transposed convolution only with constant weights"
    by_group = weight.unflatten(0, (given["groups"], -1)).transpose(1, 2).flatten(0, 1)
    mirrored = by_group.flip(list(range(2, 2 + rank)))

    def convolve(x: Any, kernel: Any, bias: Any) -> Any:
        sides: list[int] = []
        for axis in range(rank):
            x = _with_zeros_between(x, sizes, 2 + axis, stride[axis])
            sizes[2 + axis] *= stride[axis]
            span = dilation[axis] * (weight.shape[2 + axis] - 1)
            before = span - padding[axis]
            after = shape(node)[2 + axis] + span - before - sizes[2 + axis]
            if min(before, after) < 0:
                x = aten.slice.Tensor(x, 2 + axis, max(0, -before), sizes[2 + axis] + min(0, after))
                sizes[2 + axis] += min(0, before) + min(0, after)
            sides = [max(0, before), max(0, after), *sides]
        padded = aten.pad.default(x, sides) if any(sides) else x
        return _FORWARDS[node.target](padded, kernel, bias, [1] * rank, [0] * rank, dilation, given["groups"])

    return replacement(node, convolve, given["input"], mirrored, given["bias"])


def _largest_step(stride: int) -> int:
    return next(step for step in range(_LARGEST_STRIDE, 0, -1) if stride % step == 0)


def every_nth(x: Any, sizes: list[int], axis: int, nth: int, count: int) -> Any:
    """A strided slice would need a rank of 5. Rows that each start with a wanted element need only 2."""
    if (missing := count * nth - sizes[axis]) > 0:
        x = aten.pad.default(x, [*[0, 0] * (len(sizes) - 1 - axis), 0, missing])
    elif missing < 0:
        x = aten.slice.Tensor(x, axis, 0, count * nth)
    if nth == 1:
        return x
    inner = math.prod(sizes[axis + 1 :])
    rows = aten.slice.Tensor(aten.reshape.default(x, [-1, nth * inner]), 1, 0, inner)
    return aten.reshape.default(rows, [*sizes[:axis], count, *sizes[axis + 1 :]])


def _with_zeros_between(x: Any, sizes: list[int], axis: int, stride: int) -> Any:
    """Each element along the axis is followed by `stride - 1` zeros."""
    if stride == 1:
        return x
    inner = math.prod(sizes[axis + 1 :])
    rows = aten.pad.default(aten.reshape.default(x, [-1, inner]), [0, (stride - 1) * inner])
    return aten.reshape.default(rows, [*sizes[:axis], sizes[axis] * stride, *sizes[axis + 1 :]])
