"""Fetches an operation's weights: finds its streams, has them decoded, and undoes their sharing among decoders."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .accumulators import cores
from .errors import DamagedPayload
from .layout import element_type
from .memory import Span, place_name
from .state import Npu
from .weight_codec import decode_fast, decode_standard
from .weight_order import Kernel, arrange, bricks_of, input_depths, inputs_per_step, stream_length, u85_weights_per_pass
from .window import Window

_STREAMS = ("WEIGHT", "WEIGHT1", "WEIGHT2", "WEIGHT3")
_U85_CHANNELS_PER_DECODER = 4
_CACHED_KERNELS = 4096
# At best a bit of a stream stands for eight zeros. This bounds what a damaged kernel size can make us allocate.
_MAX_WEIGHTS_PER_BYTE = 64


def read_weights(npu: Npu, window: Window, depthwise: bool) -> NDArray[np.int16]:
    """The weights, with the axes: output channel, kernel row, kernel column, input channel."""
    kernel, fast, spans = _kernel(npu, window, depthwise, _is_sparse(npu)), _is_fast(npu), weight_spans(npu)
    streams = tuple(
        npu.memory.read_bytes(span.region, span.address, span.shape[0], "the weight stream") for span in spans
    )
    stored_bytes = sum(map(len, streams))
    if kernel.outputs * kernel.height * kernel.width * kernel.inputs > _MAX_WEIGHTS_PER_BYTE * stored_bytes:
        raise DamagedPayload(f"{stored_bytes} bytes cannot hold the weights of {kernel}")
    style = ("fast " if fast else "") + ("sparse " if kernel.sparse else "")
    npu.operands.append(f"{style}weights {stored_bytes} bytes {place_name(spans[0].region, spans[0].address)}")

    key = kernel, fast, streams
    if key not in npu.decoded_weights:
        if len(npu.decoded_weights) == _CACHED_KERNELS:
            del npu.decoded_weights[next(iter(npu.decoded_weights))]
        if npu.hardware.is_u85:
            npu.decoded_weights[key] = _decode_u85(npu, kernel, streams, fast)
        else:
            npu.decoded_weights[key] = _decode_u55(npu, kernel, streams)
    return npu.decoded_weights[key]


def weight_spans(npu: Npu) -> list[Span]:
    """Where the weights lie: a stream for each decoder or core that takes part."""
    number = npu.registers.number
    if npu.hardware.is_u85:
        count = 1 if _is_fast(npu) else npu.hardware.weight_decoders
    else:
        count = min(cores(npu), npu.registers.size("OFM_DEPTH"))
    region = number("WEIGHT_REGION")
    return [Span.of_bytes(region, number(f"{name}_BASE"), number(f"{name}_LENGTH")) for name in _STREAMS[:count]]


def input_block_depth(npu: Npu, window: Window, has_weight_stream: bool) -> int:
    """How many input channels an operation that sums across them takes at a time."""
    kernel = _kernel(npu, window, depthwise=False, sparse=has_weight_stream and _is_sparse(npu))
    return input_depths(kernel, npu.hardware)[0]


def _is_fast(npu: Npu) -> bool:
    return npu.hardware.is_u85 and npu.registers.mode("WEIGHT_FORMAT", "format") == "FAST"


def _is_sparse(npu: Npu) -> bool:
    return npu.hardware.is_u85 and bool(npu.registers.number("WEIGHT_FORMAT", "sparse"))


def _kernel(npu: Npu, window: Window, depthwise: bool, sparse: bool) -> Kernel:
    registers = npu.registers
    if npu.hardware.is_u85:  # The multipliers form a microblock of rows, columns and channels, by 8 inputs.
        rows, columns = map(int, registers.mode("ACC_FORMAT", "microblock").split("X"))
        microblock = npu.hardware.macs // (8 * rows * columns)
        if microblock < max(8, _U85_CHANNELS_PER_DECODER * npu.hardware.weight_decoders):
            raise DamagedPayload(f"{npu.hardware.name} has no microblock of {rows}x{columns}")
    else:
        microblock = 4 if npu.hardware.macs == 32 else 8
    return Kernel(
        outputs=registers.size("OFM_DEPTH"),
        height=window.y.taps,
        width=window.x.taps,
        inputs=1 if depthwise else registers.size("IFM_DEPTH"),
        traversal="DEPTHWISE" if depthwise else registers.mode("KERNEL_STRIDE", "weight_order"),
        stride=(window.y.stride, window.x.stride),
        dilation=(window.y.dilation, window.x.dilation),
        input_bits=8 * element_type(npu, "IFM").itemsize,
        output_block=registers.size("OFM_BLK_DEPTH"),
        output_microblock=microblock,
        sparse=sparse,
    )


def _decode_u55(npu: Npu, kernel: Kernel, streams: tuple[bytes, ...]) -> NDArray[np.int16]:
    core_count = cores(npu)
    if kernel.output_block < core_count:
        raise DamagedPayload("two cores cannot share a block of one channel")
    weights = np.empty((kernel.outputs, kernel.height, kernel.width, kernel.inputs), np.int16)
    for core, stream in enumerate(streams):
        share = replace(
            kernel,
            outputs=len(range(core, kernel.outputs, core_count)),
            output_block=len(range(core, kernel.output_block, core_count)),
        )
        bricks = list(bricks_of(share, npu.hardware))
        weights[core::core_count] = arrange(decode_standard(stream, stream_length(bricks)), share, bricks)
    return weights


def _decode_u85(npu: Npu, kernel: Kernel, streams: tuple[bytes, ...], fast: bool) -> NDArray[np.int16]:
    decoders = npu.hardware.weight_decoders
    bricks = list(bricks_of(kernel, npu.hardware))
    length = stream_length(bricks)
    if fast:  # One stream serves the decoders in turn, a pass at a time.
        if kernel.traversal == "DEPTHWISE":
            raise DamagedPayload("depthwise weights cannot have the fast format")
        turn = u85_weights_per_pass(kernel, npu.hardware) // decoders
        shares = decode_fast(streams[0], length).reshape(-1, decoders, turn).swapaxes(0, 1)
    else:
        shares = np.stack([decode_standard(stream, length // decoders) for stream in streams])
    # The decoders take the channels of a microblock in turn, four at a time.
    step = _U85_CHANNELS_PER_DECODER * inputs_per_step(kernel)
    return arrange(shares.reshape(decoders, -1, step).swapaxes(0, 1).ravel(), kernel, bricks)
