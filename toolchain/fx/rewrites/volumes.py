"""Convolutions and pools in 3-D. An NPU has only images, so each works on frames, and then along the depth."""

import functools
import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, listed, permuted, replacement, reshaped, shape
from toolchain.fx.rewrites.constants import constant_value
from toolchain.fx.rewrites.npu_limits import every_nth
from toolchain.internals.fx import is_whole_program
from toolchain.rules import U55, U85, Found, rewrite

aten = torch.ops.aten
_POOLS = {
    aten.max_pool3d.default: aten.max_pool2d.default,
    aten.avg_pool3d.default: aten.avg_pool2d.default,
    aten.adaptive_avg_pool3d.default: aten.adaptive_avg_pool2d.default,
}
_NEUTRAL = {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1}


@rewrite()
def pool_3d_as_2d(node: Node) -> Found:
    """A 3-D pool is not quantized, and stays on the CPU."""
    if node.target not in _POOLS:
        return None
    given = arguments(node)
    source = given.pop("input")
    (*planes, depth, height, width), (new_height, new_width) = shape(source), shape(node)[-2:]
    if "stride" in given:
        given["stride"] = given["stride"] or given["kernel_size"]
    sizes = {name: listed(given[name], 3) for name in _NEUTRAL if name in given}
    of_frames = given | {name: size[1:] for name, size in sizes.items()}
    of_depth = given | {name: [size[0], _NEUTRAL[name]] for name, size in sizes.items()}
    if "output_size" in given:
        of_frames["output_size"], of_depth["output_size"] = (
            [new_height, new_width],
            [shape(node)[-3], new_height * new_width],
        )
    has_frames = (new_height, new_width) != (height, width) or max(of_frames.get("kernel_size", [1])) > 1
    if given.get("divisor_override") and has_frames:
        of_depth["divisor_override"] = 1

    def pool(x: Any) -> Any:
        if has_frames:
            x = _POOLS[node.target](reshaped(x, 1, -1, height, width), *of_frames.values())
        x = _POOLS[node.target](reshaped(x, 1, math.prod(planes), depth, new_height * new_width), *of_depth.values())
        return reshaped(x, *shape(node))

    return replacement(node, pool, source)


@rewrite("for-npu", U55 + U85)
def convolution_3d_as_2d(node: Node) -> Found:
    """A 3-D convolution stays on the CPU of a U55 or U65, and with groups on that of a U85."""
    if node.target != aten.conv3d.default or not is_whole_program(node.graph):
        return None
    given = arguments(node)
    if (weight := constant_value(given["weight"])) is None:
        return "a 3-D convolution becomes 2-D ones only if its weights are constant"
    stride, padding, dilation = (listed(given[name], 3) for name in ("stride", "padding", "dilation"))
    batch, channels, depth, height, width = (1, *shape(given["input"]))[-5:]
    frames, taps = shape(node)[-3], weight.shape[2]
    # Without groups, the frames that a kernel covers are more channels. With groups, each has its own convolution.
    is_stacked = given["groups"] == 1
    kernels = [weight.transpose(1, 2).flatten(1, 2)] if is_stacked else weight.unbind(2)
    is_pointwise = weight.shape[3] == 1 and stride[1] == 1 and padding[1] == 0

    def convolve(x: Any, bias: Any, *kernels: Any) -> Any:
        x = reshaped(permuted(reshaped(x, batch, channels, depth, -1), 0, 2, 3, 1), batch, depth, -1, channels)
        x = aten.pad.default(x, [0, 0, 0, 0, padding[0], padding[0]]) if padding[0] else x
        seen = []
        for start in range(0, taps * dilation[0], dilation[0]):
            left = depth + 2 * padding[0] - start
            later = aten.slice.Tensor(x, 1, start, start + left) if start else x
            seen.append(every_nth(later, [batch, left, height * width, channels], 1, stride[0], frames))
        if is_stacked and taps > 1:
            seen = [aten.cat.default(seen, 3)]
        # Where no kernel reaches across rows, the frames can be one tall image.
        images = (1, batch * frames * height) if is_pointwise else (batch * frames, height)
        window = (stride[1:], padding[1:], dilation[1:], given["groups"])
        parts = [
            aten.conv2d.default(
                permuted(reshaped(part, *images, width, -1), 0, 3, 1, 2), kernel, None if at else bias, *window
            )
            for at, (part, kernel) in enumerate(zip(seen, kernels, strict=True))
        ]
        result = reshaped(
            permuted(functools.reduce(aten.add.Tensor, parts), 0, 2, 3, 1), batch, frames, -1, len(weight)
        )
        return reshaped(permuted(result, 0, 3, 1, 2), *shape(node))

    return replacement(node, convolve, given["input"], given["bias"], *kernels)
