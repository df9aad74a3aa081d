"""Operators that change no value, and stand between two that Vela would otherwise merge."""

import math
from collections.abc import Sequence

import numpy as np
from tosa.DType import DType
from tosa.NanPropagationMode import NanPropagationMode
from tosa.RoundingMode import RoundingMode

from toolchain.tosa.graph import INTEGERS, Block, Tensor

_NAN_MODE = {"NanMode": NanPropagationMode.PROPAGATE}
POOL_OF_ONE = {"Kernel": np.ones(2, np.int32), "Stride": np.ones(2, np.int32), "Pad": np.zeros(4, np.int32)}


def clamp(block: Block, tensor: Tensor) -> Tensor:
    """A clamp stops what Vela does to the graph. Later, Vela often folds it into the operator before it, at no cost."""
    if tensor.dtype not in ("INT8", "INT16"):
        return copy(block, tensor)
    limits = np.iinfo(INTEGERS[tensor.dtype])
    low, high = (np.array([limit], limits.dtype).view(np.uint8) for limit in (limits.min, limits.max))
    return block.add("CLAMP", [tensor], {"MinVal": low, "MaxVal": high} | _NAN_MODE)


def copy(block: Block, tensor: Tensor) -> Tensor:
    """A copy stays an operation of its own, which reads the tensor from memory and writes it again."""
    rank = len(tensor.shape)
    if tensor.dtype == "BOOL":
        return block.add("LOGICAL_AND", [tensor, tensor])
    if tensor.dtype == "INT32":
        return block.add("MAXIMUM", [tensor, block.constant(np.iinfo(np.int32).min, "INT32", rank)], _NAN_MODE)
    sizes = (1, 1, 1, *tensor.shape)
    image = block.reshape(tensor, (1, math.prod(sizes[:-2]), *sizes[-2:]))
    return block.reshape(block.add("MAX_POOL2D", [image], POOL_OF_ONE | _NAN_MODE), tensor.shape)


def convolution(block: Block, image: Tensor, stride: Sequence[int] = (1, 1)) -> Tensor:
    """Unlike a copy, it never writes over its input. The image has 8 or 16 bits."""
    shape = (image.shape[0], *(math.ceil(image.shape[1 + axis] / stride[axis]) for axis in (0, 1)), image.shape[3])
    channels, ones, zero = image.shape[3], np.ones(2, np.int32), block.constant(0, image.dtype)
    wide, multiplier, shift = ("INT32", "INT32", 30) if image.dtype == "INT8" else ("INT48", "INT16", 14)
    weights, bias = block.constant(np.ones((1, 1, channels, 1)), "INT8"), block.constant(np.zeros(channels), wide)
    window = {"Pad": np.zeros(4, np.int32), "Stride": np.array(stride, np.int32), "Dilation": ones}
    sums = block.add(
        "DEPTHWISE_CONV2D",
        [image, weights, bias, zero, block.constant(0, "INT8")],
        window | {"AccType": getattr(DType, wide)},
        shape,
        wide,
    )
    scale = block.constant(1 << shift, multiplier), block.constant(shift, "INT8")
    rounding = {"Scale32": multiplier == "INT32", "RoundingMode": RoundingMode.SINGLE_ROUND}
    return block.add("RESCALE", [sums, *scale, block.constant(0, wide), zero], rounding, dtype=image.dtype)


def can_pass(tensor: Tensor) -> bool:
    return tensor.dtype in (*INTEGERS, "BOOL") and tensor.data is None and math.prod(tensor.shape) > 0
