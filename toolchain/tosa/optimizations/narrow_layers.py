"""Convolutions with so few channels that most of the NPU's multipliers stay idle, as first layers have."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from toolchain.tosa.convolutions import Convolution, Pair, gathered, only_rescale
from toolchain.tosa.forms import Form, drafted, optimization
from toolchain.tosa.graph import Block, Operator, Tensor

_LANES, _MOST_CHANNELS = 8, 32


@optimization
def more_channels(block: Block, operator: Operator) -> Iterator[Form]:
    """A convolution of a few channels leaves multipliers idle. Neighbouring pixels become further channels."""
    found, rescale = Convolution.of(block, operator), only_rescale(block, operator)
    if found is None or rescale is None or found.dilation != (1, 1) or found.image.shape[3] > _LANES:
        return
    convolution, depth = found.dense(), found.image.shape[3]
    if found.is_depthwise and depth > 1:
        yield drafted(operator.output, convolution.sums)
    if depth <= _LANES // 2 and convolution.always_meets_data:
        (height, width), (down, across) = convolution.taps, convolution.stride
        for taps in dict.fromkeys([(1, width), (down, width), (height, width), (down, across)]):
            if depth < math.prod(taps) * depth <= _MOST_CHANNELS and taps[0] <= height and taps[1] <= width:
                yield drafted(operator.output, functools.partial(_taps_gathered, convolution, taps))
    for results in (1, 2, 4, 8) if all(tensor.data is not None for tensor in rescale.inputs[1:]) else ():
        pixels = results * convolution.stride[1]
        is_whole = convolution.image.shape[2] % pixels == 0 and convolution.size[1] % results == 0
        if is_whole and pixels > 1 and pixels * depth <= _MOST_CHANNELS and (depth < _LANES or results == 2):
            yield drafted(rescale.output, functools.partial(_pixels_as_channels, convolution, rescale, results))


class _Split(NamedTuple):
    """Along one axis, how a convolution that gathers taps and one that follows it share the work."""

    size: int
    stride: int
    before: int
    later_stride: int
    later_before: int


def _split(convolution: Convolution, axis: int, taps: int) -> _Split:
    length, stride, before = convolution.image.shape[1 + axis], convolution.stride[axis], convolution.before[axis]
    if taps == 1:
        return _Split(length, 1, 0, stride, before)
    # The first cannot make a block of padding alone, so the second pads those.
    blocks = -(-convolution.taps[axis] // taps)
    skipped, before = divmod(before, taps) if blocks > 1 else (0, before)
    size = min(convolution.size[axis] - 1 + blocks - skipped, -(-(length + before) // stride))
    return _Split(size, stride, before, 1, skipped)


def _taps_gathered(convolution: Convolution, taps: Pair, draft: Block) -> Tensor:
    """One convolution copies a block of taps into channels, and the other has a tap for each block."""
    spare = [(0, -whole % part) for part, whole in zip(taps, convolution.taps, strict=True)]
    kernel = np.pad(convolution.kernel, [(0, 0), *spare, (0, 0)])
    count, rows, columns = len(kernel), kernel.shape[1] // taps[0], kernel.shape[2] // taps[1]
    kernel = kernel.reshape(count, rows, taps[0], columns, -1).swapaxes(2, 3).reshape(count, rows, columns, -1)
    splits = (_split(convolution, axis, taps[axis]) for axis in (0, 1))
    size, stride, before, later_stride, later_before = zip(*splits, strict=True)
    picks, fill = np.arange(kernel.shape[3]), convolution.zero_point
    image = gathered(draft, convolution.image, picks, taps, size, fill, stride=stride, before=before)
    return replace(convolution, image=image, kernel=kernel, stride=later_stride, before=later_before).sums(draft)


def _pixels_as_channels(convolution: Convolution, rescale: Operator, results: int, draft: Block) -> Tensor:
    """In memory, a run of pixels is one pixel with more channels. The kernel makes `results` pixels at a time."""
    (batch, height, width, depth), step, before = convolution.image.shape, convolution.stride[1], convolution.before[1]
    pixels, (count, rows, columns, _) = results * step, convolution.kernel.shape
    lead = -(-before // pixels)
    start = lead * pixels - before
    taps = -(-(start + pixels - step + columns) // pixels)
    kernel = np.zeros((results, count, rows, taps * pixels, depth), np.int8)
    for result, offset in zip(kernel, itertools.count(start, step)):
        result[:, :, offset : offset + columns] = convolution.kernel
    bias, *scale = (
        tensor if tensor.size == 1 else draft.part_of_constant(tensor, 0, np.tile(np.arange(count), results))
        for tensor in (convolution.bias, *rescale.inputs[1:3])
    )
    wide = replace(
        convolution,
        image=draft.reshape(convolution.image, (batch, height, width // pixels, pixels * depth)),
        kernel=kernel.reshape(results * count, rows, taps, -1),
        bias=bias,
        size=(convolution.size[0], convolution.size[1] // results),
        before=(convolution.before[0], lead),
        stride=(convolution.stride[0], 1),
    )
    fields = rescale.fields | {"PerChannel": scale[0].size > 1}
    return draft.add("RESCALE", [wide.sums(draft), *scale, *rescale.inputs[3:]], fields, dtype=rescale.output.dtype)
