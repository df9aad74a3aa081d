"""Reads and drafts the convolutions of a TOSA graph. Images are channels-last, and kernels [out, height, width, in]."""

from dataclasses import dataclass, replace

import numpy as np
from tosa.DType import DType
from tosa.RoundingMode import RoundingMode

from toolchain.tosa.graph import Block, Operator, Tensor

Pair = tuple[int, int]
_SUMS = {"INT8": "INT32", "INT16": "INT48"}


@dataclass(frozen=True)
class Convolution:
    """A depthwise one has a kernel of [height, width, in, multiplier]."""

    image: Tensor
    kernel: np.ndarray
    bias: Tensor
    zero_point: int
    size: Pair
    """The height and width of its result, from which the padding at the ends follows."""
    before: Pair = (0, 0)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    is_depthwise: bool = False

    @classmethod
    def of(cls, block: Block, operator: Operator) -> "Convolution | None":
        """It looks through the slice that cuts off what a stride does not reach."""
        if operator.kind not in ("CONV2D", "DEPTHWISE_CONV2D") or operator.inputs[0].dtype not in _SUMS:
            return None
        image, kernel, bias, zero_point, kernel_zero_point = operator.inputs
        if any(tensor.data is None for tensor in operator.inputs[1:]) or kernel.dtype != "INT8":
            return None
        if kernel_zero_point.values.any():
            return None
        pad, stride, dilation = (operator.fields[name].tolist() for name in ("Pad", "Stride", "Dilation"))
        if (cut := block.writer(image)) and cut.kind == "SLICE" and not cut.inputs[1].values.any():
            whole = cut.inputs[0].shape
            if whole[::3] == image.shape[::3] and all(
                whole[at] == image.shape[at] or not pad[2 * at - 1] for at in (1, 2)
            ):
                image = cut.inputs[0]
        geometry = operator.output.shape[1:3], tuple(pad[::2]), tuple(stride), tuple(dilation)
        return cls(image, kernel.values, bias, int(zero_point.values[0]), *geometry, operator.kind != "CONV2D")  # type: ignore[arg-type]

    @property
    def taps(self) -> Pair:
        height, width = self.kernel.shape[:2] if self.is_depthwise else self.kernel.shape[1:3]
        return height, width

    @property
    def channels(self) -> int:
        return self.kernel.shape[2] * self.kernel.shape[3] if self.is_depthwise else len(self.kernel)

    def extent(self, axis: int) -> int:
        return (self.taps[axis] - 1) * self.dilation[axis] + 1

    def after(self, axis: int) -> int:
        """The padding at the end of an axis. It is negative where the kernel does not get that far."""
        reach = (self.size[axis] - 1) * self.stride[axis] + self.extent(axis)
        return reach - self.before[axis] - self.image.shape[1 + axis]

    @property
    def always_meets_data(self) -> bool:
        """The NPU cannot make a result from padding alone."""
        return all(max(self.before[axis], self.after(axis)) < self.extent(axis) for axis in (0, 1))

    def dense(self) -> "Convolution":
        if not self.is_depthwise:
            return self
        kernel = np.einsum("hwim,ij->imhwj", self.kernel, np.eye(self.kernel.shape[2], dtype=np.int8))
        return replace(self, kernel=kernel.reshape(self.channels, *self.taps, -1), is_depthwise=False)

    def sums(self, draft: Block) -> Tensor:
        image, pad, wide = self.image, [], _SUMS[self.image.dtype]
        for axis in (0, 1):
            if (after := self.after(axis)) < 0:
                image = draft.slice(image, 1 + axis, 0, image.shape[1 + axis] + after)
            pad += [self.before[axis], max(after, 0)]
        geometry = {"Pad": pad, "Stride": self.stride, "Dilation": self.dilation}
        fields = {name: np.array(value, np.int32) for name, value in geometry.items()} | {
            "AccType": getattr(DType, wide)
        }
        zero_points = draft.constant(self.zero_point, image.dtype), draft.constant(0, "INT8")
        inputs = [image, draft.constant(self.kernel, "INT8"), self.bias, *zero_points]
        kind = "DEPTHWISE_CONV2D" if self.is_depthwise else "CONV2D"
        return draft.add(kind, inputs, fields, (image.shape[0], *self.size, self.channels), wide)


def only_rescale(block: Block, convolution: Operator) -> Operator | None:
    """The RESCALE of a convolution's sums, if nothing else reads them."""
    readers = block.readers(convolution.output)
    return readers[0] if [reader.kind for reader in readers] == ["RESCALE"] else None


def rescaled(draft: Block, sums: Tensor, multipliers: np.ndarray, shifts: np.ndarray, zero_point: int = 0) -> Tensor:
    narrow, is_32_bit = next(name for name, wide in _SUMS.items() if wide == sums.dtype), sums.dtype == "INT32"
    scale = draft.constant(multipliers, "INT32" if is_32_bit else "INT16"), draft.constant(shifts, "INT8")
    fields = {"Scale32": is_32_bit, "RoundingMode": RoundingMode.SINGLE_ROUND, "PerChannel": len(multipliers) > 1}
    zero_points = draft.constant(0, sums.dtype), draft.constant(zero_point, narrow)
    return draft.add("RESCALE", [sums, *scale, *zero_points], fields, dtype=narrow)


def gathered(
    draft: Block, image: Tensor, picks: np.ndarray, taps: Pair, size: Pair, fill: int = 0, **more: Pair
) -> Tensor:
    """Each channel is the element of its window that `picks` numbers, or `fill` for -1 and for padding.

    In 16 bits, padding gives 0.
    """
    zero_point = fill if image.dtype == "INT8" else 0
    kernel = picks[:, None] == np.arange(taps[0] * taps[1] * image.shape[3])
    bias = draft.constant(np.where(picks < 0, fill - zero_point, 0), _SUMS[image.dtype])
    convolution = Convolution(image, kernel.reshape(len(picks), *taps, -1), bias, zero_point, size, **more)  # type: ignore[arg-type]
    shift = np.full(len(picks), 30 if image.dtype == "INT8" else 14)
    return rescaled(draft, convolution.sums(draft), 1 << shift, shift, zero_point)


def as_image(draft: Block, tensor: Tensor) -> Tensor:
    """One image with the tensor's last axis as its channels."""
    shape = (1, 1, 1, *tensor.shape)
    return draft.reshape(tensor, (1, tensor.size // (shape[-2] * shape[-1]), *shape[-2:]))
