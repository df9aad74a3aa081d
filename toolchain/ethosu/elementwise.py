"""OP_ELEMENTWISE: arithmetic, shifts, comparisons and logic on one operand or two.

Each operand loses its zero point and may be scaled. True is -1, so that Vela can build a select from AND and OR.
"""

from collections.abc import Callable

import numpy as np

from .activation import activate_and_store
from .decoder import Command
from .errors import UnsupportedCommand
from .feature_maps import as_type, read_input, zero_point
from .layout import element_type
from .memory import Integers, Tensor, merge_taints
from .scaling import Scale, output_rounding, scale_register
from .state import Npu

_BINARY: dict[str, Callable[[Integers, Integers], Integers]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": lambda a, b: np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1)),
    "MIN": np.minimum,
    "MAX": np.maximum,
    "SHL": lambda a, b: a << (b & 63),
    "EQ": lambda a, b: np.where(a == b, -1, 0),
    "NE": lambda a, b: np.where(a != b, -1, 0),
    "GE": lambda a, b: np.where(a >= b, -1, 0),
    "GT": lambda a, b: np.where(a > b, -1, 0),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "AND_NOT": lambda a, b: a & ~b,
}
_UNARY: dict[str, Callable[[Integers], Integers]] = {
    "ABS": np.abs,
    "NOT": np.invert,
    "CLZ": lambda a: 32 - np.frexp(a & 0xFFFFFFFF)[1].astype(np.int64),
}
_U55_SCALES_RESULT = ("ADD", "SUB", "MUL", "ABS")
_U85_LEAVES_RESULT = ("DIV", "SHL", "SHR", "LSR")


def elementwise(npu: Npu, command: Command) -> None:
    mode = command.modes["mode"]
    values, taints = _unary(npu, mode) if is_unary(mode) else _binary(npu, mode)
    values = _scale_result(npu, mode, values)
    shape = npu.output_shape()
    taints = None if taints is None else np.broadcast_to(taints, shape)
    activate_and_store(npu, Tensor(np.broadcast_to(values, shape), taints))


def is_unary(mode: str) -> bool:
    return mode in _UNARY or mode == "LRELU"


def broadcast_axes(npu: Npu, name: str) -> tuple[bool, ...] | None:
    """Whether an operand is broadcast along the height, the width and the depth. None means that it is a scalar."""
    if name == "IFM" and not npu.hardware.is_u85:
        return False, False, False
    if npu.registers.number(f"{name}_BROADCAST", "scalar"):
        return None
    return tuple(bool(npu.registers.number(f"{name}_BROADCAST", "axes") >> axis & 1) for axis in range(3))


def _unary(npu: Npu, mode: str) -> Tensor:
    values, taints = _read_operand(npu, "IFM")
    positive = scale_register(npu, "IFM_SCALE").apply(values) if npu.hardware.is_u85 else values
    if mode != "LRELU":
        return Tensor(_UNARY[mode](positive), taints)
    negative = scale_register(npu, "IFM2_SCALE" if npu.hardware.is_u85 else "OFM_SCALE").apply(values)
    return Tensor(np.where(values < 0, negative, positive), taints)


def _binary(npu: Npu, mode: str) -> Tensor:
    (a, a_taints), (b, b_taints) = _read_operand(npu, "IFM"), _read_operand(npu, "IFM2")
    taints = merge_taints(a_taints, b_taints)
    if not npu.hardware.is_u85:
        if npu.registers.number("IFM2_BROADCAST", "swap_operands"):  # Only IFM2 can be broadcast.
            a, b = b, a
        if mode in ("ADD", "SUB"):
            a, b = _scale_u55_addends(npu, a, b)
    elif mode not in ("MUL", "DIV"):
        a, b = scale_register(npu, "IFM_SCALE").apply(a), scale_register(npu, "IFM2_SCALE").apply(b)

    if mode == "DIV" and not b.all():
        taints = merge_taints(taints, (b == 0) * np.uint16(npu.memory.new_taint(UnsupportedCommand, "divided by zero")))
    if mode == "LSR":  # Zeros enter at the top of the input's type.
        bits = 8 * element_type(npu, "IFM").itemsize
        return Tensor(np.where(b == 0, a, a % (1 << bits) >> (b & 63)), taints)
    if mode == "SHR":
        return Tensor(Scale(1, b & 63, output_rounding(npu)).apply(a), taints)
    return Tensor(_BINARY[mode](a, b), taints)


def _read_operand(npu: Npu, name: str) -> Tensor:
    """An operand, with a size of one on each axis along which it is broadcast."""
    number = npu.registers.number
    dtype = element_type(npu, name)
    if dtype.itemsize > 4:
        raise UnsupportedCommand(f"has a 64-bit {name}")
    height, width, depth = npu.output_shape()
    if (axes := broadcast_axes(npu, name)) is None:
        register, bits = ("OP_SCALAR", 32) if npu.hardware.is_u85 else ("IFM2_SCALAR", 16)
        scalar = as_type(number(register), bits, dtype)
        npu.operands.append(f"{name.lower()} scalar {scalar}")
        return Tensor(np.full((1, 1, 1), scalar - zero_point(npu, name, dtype), np.int64))
    return read_input(npu, name, (1 if axes[0] else height, 1 if axes[1] else width, 1 if axes[2] else depth))


def _scale_u55_addends(npu: Npu, a: Integers, b: Integers) -> tuple[Integers, Integers]:
    """U55 multiplies both addends by 16 bits, or scales one by 32 bits and shifts the other by a fixed amount."""
    number = npu.registers.number
    input_bytes = element_type(npu, "IFM").itemsize
    if input_bytes == 4:
        return a, b
    scaling = npu.registers.mode("IFM_PRECISION", "scaling")
    if scaling == "BOTH_16":
        return a * (number("OPA_SCALE", "scale") & 0xFFFF), b * (number("OPB_SCALE", "scale") & 0xFFFF)
    headroom = 20 if input_bytes == 1 else 15
    rounding = npu.registers.mode("IFM_PRECISION", "rounding")
    scale = Scale(number("OPA_SCALE", "scale"), number("OPA_SCALE", "shift"), rounding, double_round=headroom)
    return (scale.apply(a), b << headroom - 1) if scaling == "A_32" else (a << headroom - 1, scale.apply(b))


def _scale_result(npu: Npu, mode: str, values: Integers) -> Integers:
    if mode in _U85_LEAVES_RESULT if npu.hardware.is_u85 else mode not in _U55_SCALES_RESULT:
        return values
    scale = scale_register(npu, "OFM_SCALE")
    shifts_only = element_type(npu, "IFM").itemsize == 4 and (mode == "MUL" or not npu.hardware.is_u85)
    return (scale._replace(multiplier=1) if shifts_only else scale).apply(values)
