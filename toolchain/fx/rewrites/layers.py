"""Convolutions, in forms that the quantizer or the partitioner does not know."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, listed, replacement, shape
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_WITH_NUMBERS = {
    aten.conv1d.padding: aten.conv1d.default,
    aten.conv2d.padding: aten.conv2d.default,
    aten.conv3d.padding: aten.conv3d.default,
}


@rewrite()
def padding_by_name(node: Node) -> Found:
    """`padding="same"` with an even kernel, or any named padding in 1-D or 3-D, stays on the CPU."""
    if node.target not in _WITH_NUMBERS:
        return None
    given = arguments(node)
    kernel = shape(given["weight"])[2:]
    stride, dilation = (listed(given[name], len(kernel)) for name in ("stride", "dilation"))
    spans = [step * (size - 1) * (given["padding"] == "same") for step, size in zip(dilation, kernel, strict=True)]
    is_uneven = any(span % 2 for span in spans)
    if len(kernel) == 2 and not is_uneven:
        return None

    def convolve(x: Any, weight: Any, bias: Any) -> Any:
        padding = [span // 2 for span in spans]
        if is_uneven:
            x = aten.pad.default(x, [side for span in reversed(spans) for side in (span // 2, span - span // 2)])
            padding = [0] * len(kernel)
        return _WITH_NUMBERS[node.target](x, weight, bias, stride, padding, dilation, given["groups"])

    return replacement(node, convolve, given["input"], given["weight"], given["bias"])
