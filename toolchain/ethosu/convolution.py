"""OP_CONV and OP_DEPTHWISE. Fully connected layers, and matrix products on U85, are convolutions with a 1x1 kernel."""

import numpy as np
from numpy.typing import NDArray

from .accumulators import accumulate, drain
from .decoder import Command
from .errors import UnsupportedCommand
from .feature_maps import read_input
from .layout import element_type
from .memory import Integers, Tensor, merge_taints
from .state import Npu
from .weights import read_weights
from .window import Window


def convolve(npu: Npu, command: Command) -> None:
    window = Window.from_registers(npu)
    depthwise = command.name == "OP_DEPTHWISE"
    depth = npu.registers.size("OFM_DEPTH" if depthwise else "IFM_DEPTH")
    if element_type(npu, "IFM").itemsize > 2:
        raise UnsupportedCommand("convolves an input of more than 16 bits")
    ifm = window.read_input(npu, depth)
    if command.numbers.get("weights_from_ifm2"):
        weights = _weights_from_ifm2(npu, window)
    else:
        weights = Tensor(read_weights(npu, window, depthwise))

    # Both take `Window.windows` and weights with the axes: output channel, kernel row, kernel column, input channel.
    product = _within_channels if depthwise else _across_channels
    sums = product(window.windows(ifm.values), weights.values)
    taints = None if weights.taints is None else np.broadcast_to(weights.taints, sums.shape)
    if ifm.taints is not None:  # A zero weight stops a taint.
        reached = product(window.windows(ifm.taints > 0), weights.values != 0) > 0
        taints = merge_taints(taints, reached * ifm.taints.max())
    drain(npu, accumulate(npu, Tensor(sums, taints)))


def _weights_from_ifm2(npu: Npu, window: Window) -> Tensor:
    """IFM2 is one row, with a column for each output channel."""
    if (window.y.taps, window.x.taps) != (1, 1) or element_type(npu, "IFM2").itemsize > 2:
        raise UnsupportedCommand("takes weights from IFM2 for a kernel above 1x1, or of more than 16 bits")
    outputs, inputs = npu.registers.size("OFM_DEPTH"), npu.registers.size("IFM_DEPTH")
    values, taints = read_input(npu, "IFM2", (1, outputs, inputs))
    return Tensor(values.reshape(outputs, 1, 1, inputs), None if taints is None else taints.max(axis=(0, 2)))


def _across_channels(windows: NDArray, weights: NDArray) -> Integers:
    # Floats are for BLAS. They are exact, as no sum of these products reaches 2**53.
    height, width, depth = windows.shape[:3]
    sums = np.zeros((height * width, len(weights)))
    for y, x in np.ndindex(weights.shape[1:3]):
        sums += windows[..., y, x].astype(np.float64).reshape(-1, depth) @ weights[:, y, x].astype(np.float64).T
    return sums.astype(np.int64).reshape(height, width, -1)


def _within_channels(windows: NDArray, weights: NDArray) -> Integers:
    sums = np.zeros(windows.shape[:3], np.int64)
    for y, x in np.ndindex(weights.shape[1:3]):
        sums += windows[..., y, x] * weights[:, y, x, 0].astype(np.int64)
    return sums
