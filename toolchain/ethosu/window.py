"""The kernel that convolution and pooling slide over their input, and the input as that kernel meets it."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .feature_maps import read_input
from .memory import Tensor
from .state import Npu

_PADDING_ALLOWANCE = 16  # how many times upscaling and padding may multiply the largest input


@dataclass(frozen=True)
class Axis:
    """The kernel's movement along the height or the width."""

    outputs: int
    extent: int  # from the first tap to the last, dilation included
    stride: int
    dilation: int
    pad_before: int
    pad_after: int

    @property
    def taps(self) -> int:
        return (self.extent - 1) // self.dilation + 1

    @property
    def reach(self) -> int:
        return (self.outputs - 1) * self.stride + self.extent

    @property
    def inside(self) -> slice:
        """The part of the reach that is input. No register holds the input's size: it is what padding leaves."""
        return slice(self.pad_before, max(self.reach - self.pad_after, self.pad_before))

    def taps_inside(self) -> NDArray:
        """For each output, how many taps do not fall on padding."""
        is_input = np.zeros(self.reach, np.int64)
        is_input[self.inside] = 1
        return self.windows(is_input, 0).sum(axis=-1)

    def windows(self, array: NDArray, axis: int) -> NDArray:
        """A view in which `axis` counts outputs and a new last axis counts taps."""
        view = sliding_window_view(array, self.extent, axis)
        return view[(*[slice(None)] * axis, slice(None, None, self.stride), ..., slice(None, None, self.dilation))]


@dataclass(frozen=True)
class Window:
    y: Axis
    x: Axis

    @classmethod
    def from_registers(cls, npu: Npu) -> "Window":
        """The window of an operation that is about to be computed."""
        window = cls.of(npu)
        npu.check_work(npu.output_shape(), window.y.taps * window.x.taps)
        npu.operands.append(f"kernel {window.y.taps}x{window.x.taps} stride {window.y.stride}x{window.x.stride}")
        return window

    @classmethod
    def of(cls, npu: Npu) -> "Window":
        number = npu.registers.number

        def axis(letter: str, size: str, before: str, after: str) -> Axis:
            return Axis(
                outputs=npu.registers.size(f"OFM_{size}"),
                extent=npu.registers.size(f"KERNEL_{size}"),
                stride=1 + number("KERNEL_STRIDE", f"{letter}_low") + 2 * number("KERNEL_STRIDE", f"{letter}_high"),
                dilation=1 + number("KERNEL_STRIDE", f"dilate_{letter}"),
                pad_before=number(f"IFM_PAD_{before}"),
                pad_after=number(f"IFM_PAD_{after}"),
            )

        return cls(axis("y", "HEIGHT", "TOP", "BOTTOM"), axis("x", "WIDTH", "LEFT", "RIGHT"))

    @property
    def is_padded(self) -> bool:
        return any(axis.pad_before or axis.pad_after for axis in (self.y, self.x))

    def read_input(self, npu: Npu, depth: int, padding: int = 0) -> Tensor:
        """IFM less its zero point, upscaled and then padded."""
        upscale = npu.registers.mode("IFM_UPSCALE")
        factor = 1 if upscale == "NONE" else 2
        shape = self.y.reach, self.x.reach, depth
        npu.check_size("a padded input", shape, _PADDING_ALLOWANCE)
        height, width = (axis.inside.stop - axis.inside.start for axis in (self.y, self.x))
        values, taints = read_input(npu, "IFM", (-(-height // factor), -(-width // factor), depth))

        def spread(array: NDArray, fill: int) -> NDArray:
            if factor == 1 and not self.is_padded:
                return array
            padded = np.full(shape, fill, array.dtype)
            inside = padded[self.y.inside, self.x.inside]
            if upscale == "ZEROS":  # for transposed convolution
                inside[...] = 0
                inside[::2, ::2] = array
            else:
                inside[...] = array.repeat(factor, 0).repeat(factor, 1)[:height, :width]
            return padded

        return Tensor(spread(values, padding), None if taints is None else spread(taints, 0))

    def windows(self, array: NDArray) -> NDArray:
        """A view of a padded input with the axes: output row, output column, channel, kernel row, kernel column."""
        return self.x.windows(self.y.windows(array, 0), 1)
