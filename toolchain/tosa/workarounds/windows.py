"""Convolutions and pools that Vela runs in several passes."""

from collections.abc import Sequence

import numpy as np

from toolchain.rules import U55, U85
from toolchain.tosa import barriers
from toolchain.tosa.convolutions import only_rescale
from toolchain.tosa.graph import Block, Operator, Tensor, with_size
from toolchain.tosa.sites import workaround

_LARGEST_STRIDE, _LARGEST_PADDED_KERNEL = 3, 8
_LARGEST_TILE, _MOST_SUMS, _CHANNELS_OF_A_PART = 8, 512, 16


def _has_a_large_stride(block: Block, operator: Operator) -> bool:
    is_convolution = operator.kind in ("CONV2D", "DEPTHWISE_CONV2D")
    return is_convolution and operator.attribute.StrideAsNumpy().max() > _LARGEST_STRIDE


def _is_pool_in_passes(pool: Operator) -> bool:
    if pool.kind not in ("AVG_POOL2D", "MAX_POOL2D"):
        return False
    kernel, stride = pool.attribute.KernelAsNumpy().max(), pool.attribute.StrideAsNumpy().max()
    return bool(pool.attribute.PadAsNumpy().any() and (kernel > _LARGEST_PADDED_KERNEL or stride > _LARGEST_STRIDE))


def _is_large_average_of_a_batch(block: Block, pool: Operator) -> bool:
    return pool.kind == "AVG_POOL2D" and pool.output.shape[0] > 1 and _is_pool_in_passes(pool)


def _pool_in_parts(block: Block, pool: Operator, axis: int, size: int) -> list[Operator | None]:
    """Returns the new pools."""
    parts, pools, length = [], [], pool.output.shape[axis]
    for start in range(0, length, size):
        stop = min(start + size, length)
        source = barriers.clamp(block, block.before(pool).slice(pool.inputs[0], axis, start, stop))
        shape = with_size(pool.output.shape, axis, stop - start)
        pooled = block.add(pool.kind, [source, *pool.inputs[1:]], pool.attribute, shape)
        pools.append(block.writer(pooled))
        parts.append(barriers.clamp(block, pooled))
    block.replace(pool, block.concatenate(parts, axis))
    return pools


def _one_image_at_a_time(block: Block, pool: Operator) -> None:
    _pool_in_parts(block, pool, 0, 1)


def _few_channels_at_a_time(block: Block, pool: Operator) -> None:
    for part in _pool_in_parts(block, pool, 3, _CHANNELS_OF_A_PART):
        if part and _is_large_average_of_a_batch(block, part):
            _one_image_at_a_time(block, part)


def _convolve_few_channels_at_a_time(block: Block, convolution: Operator) -> None:
    (rescale,), (image, weights, bias, *zero_points) = block.readers(convolution.output), convolution.inputs
    parts, (channels, multiplier) = [], weights.shape[2:]
    for start in range(0, channels, _CHANNELS_OF_A_PART):
        stop = min(start + _CHANNELS_OF_A_PART, channels)
        source = barriers.clamp(block, block.before(rescale).slice(image, 3, start, stop))
        own_bias, *scale = (
            tensor
            if tensor.shape == (1,)
            else block.part_of_constant(tensor, 0, range(start * multiplier, stop * multiplier))
            for tensor in (bias, *rescale.inputs[1:3])
        )
        inputs = [source, block.part_of_constant(weights, 2, range(start, stop)), own_bias, *zero_points]
        shape = with_size(convolution.output.shape, 3, (stop - start) * multiplier)
        sums = block.add(convolution.kind, inputs, convolution.attribute, shape, convolution.output.dtype)
        parts.append(_rescaled_like(block, sums, rescale, scale))
    _replace_convolution(block, convolution, block.concatenate(parts, 3))


def _rescaled_like(block: Block, sums: Tensor, rescale: Operator, scale: Sequence[Tensor] = ()) -> Tensor:
    """`scale` is a multiplier and a shift to use in place of the RESCALE's own."""
    inputs = [sums, *(scale or rescale.inputs[1:3]), *rescale.inputs[3:]]
    scaled = block.add("RESCALE", inputs, rescale.attribute, dtype=rescale.output.dtype)
    return barriers.clamp(block, scaled)


def _replace_convolution(block: Block, convolution: Operator, scaled: Tensor) -> None:
    """The convolution's RESCALE goes with it."""
    block.replace(block.readers(convolution.output)[0], scaled)
    block.remove(convolution)
    block.tensors.remove(convolution.output)


def _is_16_bit_with_variable_weights(block: Block, convolution: Operator) -> bool:
    if convolution.kind != "CONV2D" or convolution.output.dtype != "INT48" or convolution.inputs[1].data is not None:
        return False
    return only_rescale(block, convolution) is not None


def _tile_that_fits(convolution: Operator) -> int:
    return max(1, min(_LARGEST_TILE, _MOST_SUMS // convolution.output.shape[3]))


def _mixes_up_its_biases(block: Block, convolution: Operator) -> bool:
    """Vela writes each 64-bit bias as two halves, and mixes up the two layouts for two columns of two channels."""
    shape = convolution.output.shape
    return _is_16_bit_with_variable_weights(block, convolution) and shape[3] == 2 and max(shape[1:3]) > 1


def _in_tiles(block: Block, convolution: Operator, step: int) -> None:
    (rescale,), (image, weights, *_) = block.readers(convolution.output), convolution.inputs
    given = convolution.attribute
    pad, stride, dilation = given.PadAsNumpy(), given.StrideAsNumpy(), given.DilationAsNumpy()
    fields = {"Stride": stride, "Dilation": dilation, "LocalBound": given.LocalBound(), "AccType": given.AccType()}

    def in_parts(source: Tensor, axis: int, shape: tuple[int, ...], pads: list[int]) -> Tensor:
        if axis == 3:
            window = fields | {"Pad": np.array(pads, np.int32)}
            sums = block.add("CONV2D", [source, *convolution.inputs[1:]], window, shape, "INT48")
            return _rescaled_like(block, sums, rescale)
        if shape[axis] <= step:
            return in_parts(source, axis + 1, shape, [*pads, *pad[2 * axis - 2 : 2 * axis]])
        reach, length, parts = (weights.shape[axis] - 1) * dilation[axis - 1] + 1, image.shape[axis], []
        for first in range(0, shape[axis], step):
            own_shape = with_size(shape, axis, min(step, shape[axis] - first))
            start = int(first * stride[axis - 1] - pad[2 * axis - 2])
            stop = int(start + (own_shape[axis] - 1) * stride[axis - 1] + reach)
            part = barriers.clamp(block, block.slice(source, axis, max(start, 0), min(stop, length)))
            parts.append(in_parts(part, axis + 1, own_shape, [*pads, max(-start, 0), max(stop - length, 0)]))
        return barriers.clamp(block, block.concatenate(parts, axis))

    block.before(rescale)
    _replace_convolution(block, convolution, in_parts(image, 1, convolution.output.shape, []))


def _compute_more_and_crop(block: Block, convolution: Operator) -> None:
    (rescale,), given, shape = block.readers(convolution.output), convolution.attribute, convolution.output.shape
    stride, pad = given.StrideAsNumpy(), given.OutPadAsNumpy().copy()
    sizes = np.maximum(shape[1:3], stride)
    pad[1::2] += sizes - shape[1:3]
    fields = {"OutPad": pad, "Stride": stride, "LocalBound": given.LocalBound(), "AccType": given.AccType()}
    larger = (shape[0], *map(int, sizes), shape[3])
    sums = block.before(rescale).add(convolution.kind, convolution.inputs, fields, larger, convolution.output.dtype)
    scaled = _rescaled_like(block, sums, rescale)
    cropped = block.slice(block.slice(scaled, 1, 0, shape[1]), 2, 0, shape[2])
    _replace_convolution(block, convolution, barriers.clamp(block, cropped))


@workaround(U55 + U85, _compute_more_and_crop)
def narrow_transposed_convolution(block: Block, convolution: Operator) -> bool:
    """Vela refuses a TRANSPOSE_CONV2D that is narrower than its stride.

    Vela makes one pass for each offset within the stride, and cannot make one that has no output.
    """
    if convolution.kind != "TRANSPOSE_CONV2D" or not only_rescale(block, convolution):
        return False
    return bool((convolution.attribute.StrideAsNumpy() > convolution.output.shape[1:3]).any())


@workaround(U85, lambda block, convolution: _in_tiles(block, convolution, _tile_that_fits(convolution)))
def wide_convolution_with_variable_weights(block: Block, convolution: Operator) -> bool:
    """A large 16-bit CONV2D with variable weights overflows the accumulators.

    Vela sizes its passes for accumulators of 32 bits, and 16-bit values need those of 48.
    """
    if not _is_16_bit_with_variable_weights(block, convolution) or _mixes_up_its_biases(block, convolution):
        return False
    return max(convolution.output.shape[1:3]) > _tile_that_fits(convolution)


@workaround(U85, lambda block, convolution: _in_tiles(block, convolution, 1))
def two_channels_with_variable_weights(block: Block, operator: Operator) -> bool:
    """A 16-bit CONV2D with variable weights and two channels mixes up its biases."""
    return _mixes_up_its_biases(block, operator)


@workaround(U85, None, "--disable-buffering")
def convolution_with_a_large_stride(block: Block, operator: Operator) -> bool:
    """A convolution with a stride above 3 mixes the sums of its channels.

    Its passes share the accumulators, which fetching the weights in parts would interleave.
    """
    return _has_a_large_stride(block, operator)


@workaround(U85, _convolve_few_channels_at_a_time)
def deep_strided_depthwise(block: Block, convolution: Operator) -> bool:
    """A deep depthwise convolution with a stride above 3 repeats its first channels."""
    if convolution.kind != "DEPTHWISE_CONV2D" or not (rescale := only_rescale(block, convolution)):
        return False
    are_constant = all(tensor.data is not None for tensor in (*convolution.inputs[1:3], *rescale.inputs[1:3]))
    return (
        are_constant
        and _has_a_large_stride(block, convolution)
        and convolution.inputs[0].shape[3] > _CHANNELS_OF_A_PART
    )


@workaround(U85, _few_channels_at_a_time)
def deep_padded_pool(block: Block, pool: Operator) -> bool:
    """A deep padded pool with a large stride repeats its first channels."""
    return _is_pool_in_passes(pool) and pool.output.shape[3] > _CHANNELS_OF_A_PART


@workaround(U85, _one_image_at_a_time)
def large_padded_average_of_a_batch(block: Block, operator: Operator) -> bool:
    """A large padded average pool of a batch reaches outside scratch."""
    return _is_large_average_of_a_batch(block, operator)
