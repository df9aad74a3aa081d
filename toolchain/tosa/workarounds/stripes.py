"""Faults in the ring buffers through which Vela passes stripes when memory is short."""

from toolchain.rules import U55, U85
from toolchain.tosa import barriers
from toolchain.tosa.graph import Block, Operator
from toolchain.tosa.sites import workaround


def _give_it_its_own_buffer(block: Block, window: Operator) -> None:
    block.redirect(window, window.inputs[0], barriers.convolution(block.before(window), window.inputs[0]))


def _skip_rows_by_a_convolution(block: Block, pool: Operator) -> None:
    """An average stays, since it may change the zero point."""
    kept = barriers.convolution(block.before(pool), pool.inputs[0], pool.attribute.StrideAsNumpy())
    if pool.kind == "AVG_POOL2D":
        window = barriers.POOL_OF_ONE | {"AccType": pool.attribute.AccType()}
        kept = block.add(pool.kind, [kept, *pool.inputs[1:]], window)
    block.replace(pool, kept)


@workaround(U55 + U85, _skip_rows_by_a_convolution)
def pool_that_skips_rows(block: Block, pool: Operator) -> bool:
    """In stripes, a strided pool of one element overwrites its input.

    Vela takes a pool of one element for elementwise whatever its stride, and has it write into its input's rows.
    """
    if pool.kind not in ("AVG_POOL2D", "MAX_POOL2D") or pool.output.dtype not in ("INT8", "INT16"):
        return False
    is_computed = block.writer(pool.inputs[0]) is not None
    return bool(is_computed and pool.attribute.KernelAsNumpy().max() == 1 and pool.attribute.Stride(0) > 1)


@workaround(U55 + U85, _give_it_its_own_buffer)
def shared_ring_buffer(block: Block, window: Operator) -> bool:
    """In stripes, a padded window's row is overwritten before it is read.

    Only then does an elementwise operator before it get one ring buffer for both its input and its output.

    The padding puts the window a row behind, and that row is overwritten before it is read.
    """
    if window.kind in ("AVG_POOL2D", "MAX_POOL2D"):
        height = window.attribute.Kernel(0)
    elif window.kind in ("CONV2D", "DEPTHWISE_CONV2D"):
        taps = window.inputs[1].shape[1 if window.kind == "CONV2D" else 0]
        height = (taps - 1) * window.attribute.Dilation(0) + 1
    else:
        return False
    is_computed = block.writer(image := window.inputs[0]) is not None and image.dtype in ("INT8", "INT16")
    return bool(is_computed and window.attribute.Pad(0) and height <= window.attribute.Stride(0))
