"""Convolutions that take steps of more than 3, which an NPU's own commands cannot."""

import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, listed, permuted, replacement, reshaped, shape
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import is_whole_program
from toolchain.rules import U55, U85, Found, rewrite

aten = torch.ops.aten
_LARGEST_STRIDE = 3


@rewrite("for-npu", U55 + U85)
def stride_as_channels(node: Node) -> Found:
    """A convolution with a stride above 3 stays on the CPU, or takes many times the cycles.

    Each block of the stride's size becomes one pixel with more channels, and the kernel then steps from block to block.
    """
    if (given := _wide(node)) is None or given["groups"] > 1:
        return None
    if (weight := _dense_kernel(given)) is None:
        return "an NPU takes a stride above 3 only with constant weights"
    is_1d = weight.dim() == 3
    weight, (batch, channels, *sizes) = weight[:, :, None] if is_1d else weight, shape(given["input"])
    sizes, results = [1] * is_1d + sizes, [1] * is_1d + list(shape(node)[2:])
    stride, padding = [1] * is_1d + given["stride"], [0] * is_1d + given["padding"]
    down, across = blocks = [step if step > _LARGEST_STRIDE else 1 for step in stride]
    steps = [step // block for step, block in zip(stride, blocks, strict=True)]
    taps = [math.ceil(size / block) for size, block in zip(weight.shape[2:], blocks, strict=True)]
    rows, columns = ((count - 1) * step + size for count, step, size in zip(results, steps, taps, strict=True))
    whole = torch.nn.functional.pad(
        weight, [0, taps[1] * across - weight.shape[3], 0, taps[0] * down - weight.shape[2]]
    )
    kernel = whole.reshape(-1, channels, taps[0], down, taps[1], across).permute(0, 3, 5, 1, 2, 4).flatten(1, 3)

    def convolve(x: Any, kernel: Any, bias: Any) -> Any:
        x = reshaped(x, batch, channels, *sizes) if is_1d else x
        x = permuted(_window(x, sizes, padding, [rows * down, columns * across]), 0, 2, 3, 1)
        if down > 1:
            x = permuted(reshaped(x, batch * rows, down, columns, across * channels), 0, 2, 1, 3)
        x = permuted(reshaped(x, batch, rows, columns, down * across * channels), 0, 3, 1, 2)
        if is_1d:
            return aten.conv1d.default(reshaped(x, batch, -1, columns), kernel, bias, steps[1:])
        return aten.conv2d.default(x, kernel, bias, steps)

    return replacement(node, convolve, given["input"], kernel[:, :, 0] if is_1d else kernel, given["bias"])


@rewrite("for-npu", U55)
def padding_before_wide_stride(node: Node) -> Found:
    """A grouped convolution with such a stride stays on the CPU if it has padding or dilation."""
    if (
        (given := _wide(node)) is None
        or given["groups"] == 1
        or not any(given["padding"] + [max(given["dilation"]) - 1])
    ):
        return None
    if (weight := _dense_kernel(given)) is None:
        return "an NPU takes a stride above 3 only with constant weights"
    sizes, padding = shape(given["input"])[2:], given["padding"]
    padded = [size + 2 * side for size, side in zip(sizes, padding, strict=True)]

    def convolve(x: Any, kernel: Any, bias: Any) -> Any:
        none, ones = [0] * len(sizes), [1] * len(sizes)
        return node.target(
            _window(x, sizes, padding, padded), kernel, bias, given["stride"], none, ones, given["groups"]
        )

    return replacement(node, convolve, given["input"], weight, given["bias"])


def _wide(node: Node) -> dict[str, Any] | None:
    """The arguments of such a convolution, with a size for each axis."""
    if node.target not in (aten.conv1d.default, aten.conv2d.default) or not is_whole_program(node.graph):
        return None
    given = arguments(node)
    rank = len(shape(given["weight"])) - 2
    given |= {name: listed(given[name], rank) for name in ("stride", "padding", "dilation")}
    spans = (step * (size - 1) + 1 for step, size in zip(given["dilation"], shape(given["weight"])[2:], strict=True))
    sees_data = all(side < span for side, span in zip(given["padding"], spans, strict=True))
    return given if max(given["stride"]) > _LARGEST_STRIDE and len(shape(node)) == rank + 2 and sees_data else None


def _dense_kernel(given: dict[str, Any]) -> Any:
    """The weights with zeros where dilation skips, or None if they are not constant."""
    if (weight := constant_value(given["weight"])) is None:
        return None
    spans = [step * (size - 1) + 1 for step, size in zip(given["dilation"], weight.shape[2:], strict=True)]
    dense = weight.new_zeros(*weight.shape[:2], *spans)
    dense[(..., *(slice(None, None, step) for step in given["dilation"]))] = weight.detach()
    return dense


def _window(x: Any, sizes: Any, before: list[int], lengths: list[int]) -> Any:
    """Pads the start of each spatial axis, and pads or cuts its end, to give it that length."""
    sides: list[int] = []
    for axis, (size, start, length) in enumerate(zip(sizes, before, lengths, strict=True), 2):
        if length < start + size:
            x = aten.slice.Tensor(x, axis, 0, length - start)
        sides = [start, max(0, length - start - size), *sides]
    return aten.pad.default(x, sides) if any(sides) else x
