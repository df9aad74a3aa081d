"""Convolutions and pools that the U85 runs in several passes."""

from toolchain.stages.workarounds import barriers
from toolchain.stages.workarounds.graph import Block, Operator, with_size
from toolchain.stages.workarounds.workaround import U85, Workaround

_LARGEST_STRIDE, _LARGEST_PADDED_KERNEL = 3, 8


def _has_a_large_stride(block: Block, operator: Operator) -> bool:
    is_convolution = operator.kind in ("CONV2D", "DEPTHWISE_CONV2D")
    return is_convolution and operator.attribute.StrideAsNumpy().max() > _LARGEST_STRIDE


def _is_large_average_of_a_batch(block: Block, pool: Operator) -> bool:
    if pool.kind != "AVG_POOL2D" or pool.output.shape[0] == 1:
        return False
    kernel, stride = pool.attribute.KernelAsNumpy().max(), pool.attribute.StrideAsNumpy().max()
    return bool(pool.attribute.PadAsNumpy().any() and (kernel > _LARGEST_PADDED_KERNEL or stride > _LARGEST_STRIDE))


def _one_image_at_a_time(block: Block, pool: Operator) -> None:
    parts, shape = [], with_size(pool.output.shape, 0, 1)
    for image in range(pool.output.shape[0]):
        source = barriers.clamp(block, block.before(pool).slice(pool.inputs[0], 0, image, image + 1))
        parts.append(barriers.clamp(block, block.add(pool.kind, [source, *pool.inputs[1:]], pool.attribute, shape)))
    block.replace(pool, block.concatenate(parts, 0))


WINDOWS = (
    # Its passes share the accumulators, which fetching the weights in parts would interleave.
    Workaround("convolution_with_a_large_stride", U85, _has_a_large_stride, vela_flags=("--disable-buffering",)),
    Workaround("large_padded_average_of_a_batch", U85, _is_large_average_of_a_batch, _one_image_at_a_time),
)
