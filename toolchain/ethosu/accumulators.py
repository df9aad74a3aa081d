"""The accumulators, where convolution and pooling gather their results, and the way out of them.

U85 can begin an operation from the accumulators of the last one, or from IFM2, and can leave its result in them.
Vela builds large strides, 3D convolutions and convolutions with variable weights from such steps.
"""

from collections.abc import Callable

import numpy as np

from .activation import activate_and_store
from .errors import DamagedPayload, UnsupportedCommand
from .feature_maps import read_input
from .memory import Integers, Span, Tensor, merge_taints
from .scaling import Scale, output_rounding, scale_register, wrap
from .state import Npu

_RECORD_BYTES = 10
# The widths in bytes of a record's bias and multiplier, by the width of the accumulators. The shift comes next.
_U55_RECORD = (5, 4)
_U85_RECORDS = {32: (4, 4), 48: (6, 2)}


def starts_afresh(npu: Npu) -> bool:
    return not npu.hardware.is_u85 or npu.registers.mode("ACC_FORMAT", "start") == "RESET"


def initial_accumulators(npu: Npu) -> Tensor | None:
    if starts_afresh(npu):
        return None
    shape = npu.output_shape()
    if npu.registers.mode("ACC_FORMAT", "start") == "IFM2":
        return read_input(npu, "IFM2", shape)
    if npu.accumulators is None or npu.accumulators.values.shape != shape:
        raise DamagedPayload(f"continues from the accumulators, which hold no result of the shape {shape}")
    block = [npu.registers.size(f"OFM_BLK_{axis}") for axis in ("HEIGHT", "WIDTH", "DEPTH")]
    if any(size > limit for size, limit in zip(shape, block, strict=True)):
        raise DamagedPayload(f"continues from the accumulators, which hold only one block of its {shape}")
    npu.operands.append("kept accumulators")
    return npu.accumulators


def accumulate(npu: Npu, result: Tensor, combine: Callable[[Integers, Integers], Integers] = np.add) -> Tensor:
    initial = initial_accumulators(npu)
    if initial is None:
        return result
    return Tensor(combine(initial.values, result.values), merge_taints(initial.taints, result.taints))


def drain(npu: Npu, accumulators: Tensor, *, scaled: bool = True) -> None:
    """Ends an operation: applies the bias and scale and stores the result, unless it is to stay in the NPU."""
    npu.accumulators = accumulators
    if npu.hardware.is_u85 and npu.registers.number("ACC_FORMAT", "no_output"):
        npu.operands.append("into accumulators")
        return
    values = wrap(accumulators.values, _accumulator_bits(npu))
    if scaled and npu.registers.number("OFM_PRECISION", "global_scale"):
        values = scale_register(npu, "OFM_SCALE").apply(values)
    elif scaled:
        bias, scale = _read_channel_records(npu, values.shape[-1])
        values = scale.apply(values + bias)
    activate_and_store(npu, Tensor(values, accumulators.taints))


def cores(npu: Npu) -> int:
    """The two cores of U65-512 take the output channels in turn, each with its own weights and scales."""
    two_cores = npu.hardware.name == "ethos-u65-512" and npu.registers.number("PARALLEL_MODE", "two_cores")
    return 2 if two_cores else 1


def scale_spans(npu: Npu) -> list[Span]:
    """Where the biases and scales of the channels lie: a stream for each core that takes part."""
    number = npu.registers.number
    names = ("SCALE", "SCALE1")[: min(cores(npu), npu.registers.size("OFM_DEPTH"))]
    return [Span.of_bytes(number("SCALE_REGION"), number(f"{name}_BASE"), number(f"{name}_LENGTH")) for name in names]


def _accumulator_bits(npu: Npu) -> int:
    bits = npu.registers.mode("ACC_FORMAT", "bits")
    if bits == "F16":
        raise UnsupportedCommand("uses 16-bit floating-point accumulators")
    return int(bits)


def _read_channel_records(npu: Npu, depth: int) -> tuple[Integers, Scale]:
    records = np.empty((depth, _RECORD_BYTES), np.int64)
    step = cores(npu)
    for core, span in enumerate(scale_spans(npu)):
        length = records[core::step].size
        if length > span.shape[0]:
            raise DamagedPayload(f"needs {length} bytes of scales, but SCALE{core or ''}_LENGTH is {span.shape[0]}")
        data = npu.memory.read_bytes(span.region, span.address, length, "the scale stream")
        records[core::step] = np.frombuffer(data, np.uint8).reshape(-1, _RECORD_BYTES)

    def little_endian(start: int, width: int) -> Integers:
        return records[:, start : start + width] @ (1 << 8 * np.arange(width))

    bias_bytes, multiplier_bytes = _U85_RECORDS[_accumulator_bits(npu)] if npu.hardware.is_u85 else _U55_RECORD
    bias = wrap(little_endian(0, bias_bytes), 8 * bias_bytes)
    multiplier = little_endian(bias_bytes, multiplier_bytes)
    if npu.hardware.is_u85:
        multiplier &= (1 << 8 * multiplier_bytes - 1) - 1
    return bias, Scale(multiplier, records[:, bias_bytes + multiplier_bytes] & 63, output_rounding(npu))
