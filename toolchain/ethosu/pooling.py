"""OP_POOL: pooling, reductions and argmax.

With a 1x1 kernel it is also how Vela copies, rescales, transposes and applies a table.
"""

import numpy as np

from .accumulators import accumulate, drain, initial_accumulators, starts_afresh
from .decoder import Command
from .errors import UnsupportedCommand
from .memory import Integers, Tensor
from .state import Npu
from .window import Window

# For each mode, how two elements combine, and the value of padding, which must never count.
_LOWEST, _HIGHEST = -(1 << 31), (1 << 31) - 1
_REDUCTIONS: dict[str, tuple[np.ufunc, int]] = {
    "MAX": (np.maximum, _LOWEST),
    "MIN": (np.minimum, _HIGHEST),
    "SUM": (np.add, 0),
    "AVERAGE": (np.add, 0),
    "REDUCE_SUM": (np.add, 0),
}


def pool(npu: Npu, command: Command) -> None:
    mode = command.modes["mode"]
    if mode == "NONE":  # No input at all: the way to rescale or move 32-bit and 48-bit values, loaded from IFM2.
        drain(npu, initial_accumulators(npu) or Tensor(np.zeros(npu.output_shape(), np.int64)))
        return
    if mode in ("AVERAGE", "ARGMAX_X", "ARGMAX_Y") and not starts_afresh(npu):
        raise UnsupportedCommand("continues from earlier accumulators")
    window = Window.from_registers(npu)
    if mode.startswith("ARGMAX"):
        drain(npu, _argmax(npu, window, along_x=mode == "ARGMAX_X"))
        return
    combine, padding = _REDUCTIONS[mode]
    values, taints = _reduce(npu, window, combine, padding, across_channels=mode == "REDUCE_SUM")
    # Without padding every window is full, and U55 leaves the division to OFM_SCALE.
    divides = mode == "AVERAGE" and (npu.hardware.is_u85 or window.is_padded)
    if divides:
        values = _divide_by_count(window, values)
    scaled = npu.hardware.is_u85 or not (divides or mode == "MAX")
    drain(npu, accumulate(npu, Tensor(values, taints), combine), scaled=scaled)


def _reduce(npu: Npu, window: Window, combine: np.ufunc, padding: int, across_channels: bool) -> Tensor:
    if across_channels and npu.registers.size("OFM_DEPTH") != 1:
        raise UnsupportedCommand("sums across channels into more than one channel")
    values, taints = window.read_input(
        npu, npu.registers.size("IFM_DEPTH" if across_channels else "OFM_DEPTH"), padding
    )

    def over_windows(array: np.ndarray, function: np.ufunc) -> np.ndarray:
        if across_channels:
            array = function.reduce(array, axis=2, keepdims=True)
        for index, axis in enumerate((window.y, window.x)):
            if (axis.extent, axis.stride) != (1, 1):
                array = function.reduce(axis.windows(array, index), axis=-1)
        return array

    return Tensor(over_windows(values, combine), None if taints is None else over_windows(taints, np.maximum))


def _divide_by_count(window: Window, sums: Integers) -> Integers:
    """Divides by the number of elements that are not padding, and rounds halves away from zero."""
    counts = np.maximum(np.outer(window.y.taps_inside(), window.x.taps_inside()), 1)[..., None]
    return np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts))


def _argmax(npu: Npu, window: Window, along_x: bool) -> Tensor:
    """The index of the first maximum lies above the low 16 bits of the accumulator. OFM_SCALE shifts it down."""
    if (window.y if along_x else window.x).taps != 1:
        raise UnsupportedCommand("seeks the maximum in a two-dimensional window")
    values, taints = window.read_input(npu, npu.registers.size("OFM_DEPTH"), _LOWEST)
    windows = window.windows(values)
    indices = (windows[..., 0, :] if along_x else windows[..., 0]).argmax(axis=-1)
    return Tensor(indices << 16, None if taints is None else window.windows(taints).max(axis=(3, 4)))
