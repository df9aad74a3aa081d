"""Fixed-point scaling, `(value * multiplier + rounding) >> shift`, exact however wide the product is."""

from typing import NamedTuple

import numpy as np

from .memory import Integers
from .state import Npu

_SAFE_BITS = 62  # A product below this leaves room in an int64 for the rounding term.


class Scale(NamedTuple):
    multiplier: int | Integers  # one, or one a channel
    shift: int | Integers
    rounding: str
    double_round: int = 0  # how far below bit 31 the first of two roundings falls

    def apply(self, values: Integers) -> Integers:
        if np.ndim(self.shift) == 0 and self.shift == 0 and np.all(self.multiplier == 1):
            return values
        largest = max(int(values.max()), -int(values.min())) * int(np.max(self.multiplier))
        shift = np.asarray(self.shift, np.int64)
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, shift.shape))
        if largest >> _SAFE_BITS == 0:
            return self._round(values * self.multiplier, shift)
        exact = self._round(values.astype(object) * np.asarray(self.multiplier).astype(object), shift)
        return np.clip(exact, -(1 << 63), (1 << 63) - (1 << 17)).astype(np.int64)  # room for the zero point

    def _round(self, product: Integers, shift: Integers) -> Integers:
        half = np.where(shift > 0, 1 << np.maximum(shift - 1, 0), 0)
        # TensorFlow Lite rounds at bit 31 and again at the shift. This term gives the same result in one step.
        first_half = np.where(shift > 31 - self.double_round, (1 << 30) >> self.double_round, 0)
        match self.rounding:
            case "NATURAL":
                term = half
            case "SYMMETRIC":
                term = np.where(product < 0, half - (shift > 0), half)
            case "DOUBLE_SYMMETRIC":
                term = np.where(product < 0, half - first_half, half + first_half)
            case "DOUBLE_ASYMMETRIC":
                term = half + first_half
            case "TRUNCATE_TO_ZERO":
                term = np.where(product < 0, ~(-1 << shift), 0)
            case _:  # FLOOR
                term = np.zeros_like(shift)
        product += term.astype(product.dtype, copy=False)
        product >>= shift.astype(product.dtype, copy=False)
        return product


def output_rounding(npu: Npu) -> str:
    return npu.registers.mode("OFM_SCALE" if npu.hardware.is_u85 else "OFM_PRECISION", "rounding")


def scale_register(npu: Npu, register: str) -> Scale:
    """OFM_SCALE, or one of U85's IFM_SCALE and IFM2_SCALE."""
    number = npu.registers.number
    multiplier, shift = number(register, "scale"), number(register, "shift")
    if npu.hardware.is_u85:
        return Scale(multiplier, shift, npu.registers.mode(register, "rounding"), number(register, "double_round"))
    return Scale(multiplier, shift, output_rounding(npu))


def wrap(values: Integers, bits: int) -> Integers:
    """What a two's complement register of so many bits would hold."""
    return values << (64 - bits) >> (64 - bits)
