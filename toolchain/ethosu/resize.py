"""OP_RESIZE, on U85 only. For U55, Vela builds a resize from pooling and convolution of an upscaled input."""

import numpy as np
from numpy.typing import NDArray

from .activation import activate_and_store
from .decoder import Command, to_signed
from .errors import DamagedPayload, UnsupportedCommand
from .feature_maps import read_input
from .layout import element_type
from .memory import Integers, Tensor
from .scaling import scale_register
from .state import Npu

_FRACTION_BITS = 16  # of the interpolated value, which OFM_SCALE shifts away


def resize(npu: Npu, command: Command) -> None:
    mode = command.modes["mode"]
    if mode == "REPLICATE" or element_type(npu, "IFM").itemsize > 2:
        raise UnsupportedCommand("resizes by replication, or an input of more than 16 bits")
    height, _, depth = npu.output_shape()
    size = npu.registers.size
    values, taints = read_input(npu, "IFM", (size("KERNEL_HEIGHT"), size("KERNEL_WIDTH"), depth))
    npu.check_size("a half-resized map", (height, size("KERNEL_WIDTH"), depth), allowance=16)
    for axis, (positions, unit) in enumerate(sample_positions(npu)):
        before, fraction = np.divmod(positions, unit)
        if mode == "NEAREST":
            fraction, unit = (2 * fraction >= unit).astype(np.int64), 1
        share = fraction.reshape((-1, 1, 1) if axis == 0 else (-1, 1))
        first, second = _neighbours(values, before, axis)
        values = first * (unit - share) + second * share  # As in TOSA, the sum is not divided by the unit.
        if taints is not None:
            first, second = _neighbours(taints, before, axis)
            taints = np.maximum(first * (share < unit), second * (share > 0))
    activate_and_store(npu, Tensor(scale_register(npu, "OFM_SCALE").apply(values << _FRACTION_BITS), taints))


def sample_positions(npu: Npu) -> list[tuple[Integers, int]]:
    """For the rows and the columns: where each output falls in the input, and how many such units make a pixel."""
    return [_positions(npu, "Y", "HEIGHT"), _positions(npu, "X", "WIDTH")]


def _positions(npu: Npu, axis: str, extent: str) -> tuple[Integers, int]:
    number = npu.registers.number
    unit = npu.registers.size(f"RESIZE_{axis}_SCALE_N")
    register = f"RESIZE_{axis}_STEP"
    step = number(register, "whole") * unit + number(register, "part")
    # The NPU jumps from block to block by a second step, so it would go astray if the two disagreed.
    block_step = number(register, "block_whole") * unit + number(register, "block_part")
    if block_step != step * (npu.registers.size(f"OFM_BLK_{extent}") - 1):
        raise DamagedPayload(f"the two steps in {register} disagree")
    outputs = npu.registers.size(f"OFM_{extent}")
    return np.arange(outputs) * step + to_signed(number(f"RESIZE_{axis}_OFFSET"), 12), unit


def _neighbours(array: NDArray, before: Integers, axis: int) -> tuple[NDArray, NDArray]:
    """The pixels on either side of each position. Beyond the edge, the edge repeats."""
    return array.take(before, axis, mode="clip"), array.take(before + 1, axis, mode="clip")
