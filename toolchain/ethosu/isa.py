"""The instruction sets, as tables. `OP_` commands act; every other command sets the register of its name.

A command is a 16-bit code and a 16-bit parameter. If bit 14 of the code is set, 32 more bits follow. Fields are
numbered from the parameter's lowest bit, so the second word begins at bit 16. `_M1` means that the size is one more.
"""

from collections.abc import Mapping
from dataclasses import dataclass

LONG = 1 << 14


@dataclass(frozen=True)
class Field:
    name: str
    low_bit: int
    width: int
    modes: Mapping[int, str] | None = None


Layout = tuple[Field, ...]
InstructionSet = dict[int, tuple[str, Layout]]


def _modes(name: str, low_bit: int, width: int, *in_order: str, **numbered: int) -> Field:
    return Field(name, low_bit, width, dict(enumerate(in_order)) | {code: mode for mode, code in numbered.items()})


def _value(width: int, low_bit: int = 0) -> Layout:
    return (Field("value", low_bit, width),)


# The decoder joins the two parts into one 40-bit value.
ADDRESS: Layout = (Field("high", 0, 8), Field("low", 16, 32))

_SIGNED = Field("signed", 0, 1)
_FORMAT = _modes("format", 6, 2, "NHWC", "NHCWB16")
_INPUT_TYPE = (_SIGNED, _modes("bits", 2, 2, "8", "16", "32", "64"), _FORMAT)
_OUTPUT_TYPE = (_SIGNED, _modes("bits", 1, 2, "8", "16", "32", "64"), _FORMAT, Field("global_scale", 8, 1))
_DMA_REGION = (Field("region", 0, 3), Field("internal", 8, 1))
_DMA_DIMENSIONS = _modes("dimensions", 9, 2, "1D", "2D", "3D")
_ARITHMETIC = ("MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL")


def _feature_map(name: str, short: int, long: int, zero_point: int) -> InstructionSet:
    """The registers that IFM, IFM2 and OFM each have."""
    return {
        zero_point: (f"{name}_ZERO_POINT", _value(16)),
        short + 0xA: (f"{name}_WIDTH0_M1", _value(16)),
        short + 0xB: (f"{name}_HEIGHT0_M1", _value(16)),
        short + 0xC: (f"{name}_HEIGHT1_M1", _value(16)),
        short + 0xF: (f"{name}_REGION", _value(3)),
        **{long + tile: (f"{name}_BASE{tile}", ADDRESS) for tile in range(4)},
        **{long + 4 + index: (f"{name}_STRIDE_{axis}", ADDRESS) for index, axis in enumerate("XYC")},
    }


_COMMON: InstructionSet = {
    0x000: ("OP_STOP", _value(16)),
    0x001: ("OP_IRQ", _value(16)),
    0x003: ("OP_DEPTHWISE", ()),
    0x010: ("OP_DMA_START", ()),
    0x011: ("OP_DMA_WAIT", _value(2)),
    0x012: ("OP_KERNEL_WAIT", _value(2)),
    0x013: ("OP_PMU_MASK", _value(1)),
    **_feature_map("IFM", 0x100, LONG | 0x00, zero_point=0x109),
    **_feature_map("OFM", 0x110, LONG | 0x10, zero_point=0x118),
    **_feature_map("IFM2", 0x180, LONG | 0x80, zero_point=0x189),
    0x100: ("IFM_PAD_TOP", _value(7)),
    0x101: ("IFM_PAD_LEFT", _value(7)),
    0x102: ("IFM_PAD_RIGHT", _value(8)),
    0x103: ("IFM_PAD_BOTTOM", _value(8)),
    0x104: ("IFM_DEPTH_M1", _value(16)),
    0x107: ("IFM_UPSCALE", (_modes("mode", 0, 2, "NONE", "NEAREST", "ZEROS"),)),
    0x111: ("OFM_WIDTH_M1", _value(16)),
    0x112: ("OFM_HEIGHT_M1", _value(16)),
    0x113: ("OFM_DEPTH_M1", _value(16)),
    0x115: ("OFM_BLK_WIDTH_M1", _value(7)),
    0x116: ("OFM_BLK_HEIGHT_M1", _value(7)),
    0x117: ("OFM_BLK_DEPTH_M1", _value(10)),
    0x120: ("KERNEL_WIDTH_M1", _value(16)),
    0x121: ("KERNEL_HEIGHT_M1", _value(16)),
    0x122: (
        "KERNEL_STRIDE",
        (
            Field("x_low", 0, 1),
            Field("y_low", 1, 1),
            _modes("weight_order", 2, 1, "DEPTH_FIRST", "PART_KERNEL_FIRST"),
            Field("dilate_x", 3, 1),
            Field("dilate_y", 4, 1),
            _modes("subkernel", 5, 1, "8X8"),
            Field("x_high", 6, 1),
            Field("y_high", 9, 1),
        ),
    ),
    0x126: ("ACTIVATION_MIN", _value(16)),
    0x127: ("ACTIVATION_MAX", _value(16)),
    0x128: ("WEIGHT_REGION", _value(3)),
    0x129: ("SCALE_REGION", _value(3)),
    0x12F: ("BLOCKDEP", _value(3)),
    0x132: ("DMA0_SIZE0", _value(16)),
    0x133: ("DMA0_SIZE1", _value(16)),
    LONG | 0x20: ("WEIGHT_BASE", ADDRESS),
    LONG | 0x21: ("WEIGHT_LENGTH", _value(32, 16)),
    LONG | 0x22: ("SCALE_BASE", ADDRESS),
    LONG | 0x23: ("SCALE_LENGTH", _value(20, 16)),
    LONG | 0x30: ("DMA0_SRC", ADDRESS),
    LONG | 0x31: ("DMA0_DST", ADDRESS),
    LONG | 0x32: ("DMA0_LEN", ADDRESS),
    LONG | 0x90: ("WEIGHT1_BASE", ADDRESS),
    LONG | 0x91: ("WEIGHT1_LENGTH", _value(32, 16)),
}

_U55_ROUNDING = _modes("rounding", 14, 2, "DOUBLE_SYMMETRIC", "TRUNCATE_TO_ZERO", "NATURAL")
_U55_SCALE = (Field("shift", 0, 6), Field("scale", 16, 32))

U55: InstructionSet = _COMMON | {
    0x002: ("OP_CONV", ()),
    0x005: ("OP_POOL", (_modes("mode", 0, 3, "MAX", "AVERAGE", "REDUCE_SUM"),)),
    0x006: ("OP_ELEMENTWISE", (_modes("mode", 0, 6, *_ARITHMETIC),)),
    0x105: ("IFM_PRECISION", (*_INPUT_TYPE, _modes("scaling", 8, 2, "BOTH_16", "A_32", "B_32"), _U55_ROUNDING)),
    0x10D: ("IFM_IB_END", _value(6)),
    0x114: ("OFM_PRECISION", (*_OUTPUT_TYPE, _U55_ROUNDING)),
    0x123: ("PARALLEL_MODE", (Field("two_cores", 0, 1),)),
    0x124: ("ACC_FORMAT", (_modes("bits", 0, 2, "32", "40", "F16"),)),
    0x125: (
        "ACTIVATION",
        (
            _modes("function", 0, 5, NONE=0, TANH=3, SIGMOID=4, **{f"TABLE_{n}": 16 + n for n in range(8)}),
            _modes("clip", 12, 3, OFM=0, U8=2, S8=3, S16=5),
        ),
    ),
    0x12D: ("AB_START", _value(6)),
    0x130: ("DMA0_SRC_REGION", (*_DMA_REGION, _DMA_DIMENSIONS)),
    0x131: ("DMA0_DST_REGION", (*_DMA_REGION, _DMA_DIMENSIONS)),
    0x180: ("IFM2_BROADCAST", (Field("axes", 0, 3), Field("swap_operands", 6, 1), Field("scalar", 7, 1))),
    0x181: ("IFM2_SCALAR", _value(16)),
    0x185: ("IFM2_PRECISION", _INPUT_TYPE),
    0x18D: ("IFM2_IB_START", _value(6)),
    LONG | 0x24: ("OFM_SCALE", _U55_SCALE),
    LONG | 0x25: ("OPA_SCALE", _U55_SCALE),
    LONG | 0x26: ("OPB_SCALE", (Field("scale", 16, 32),)),
    LONG | 0x33: ("DMA0_SKIP0", ADDRESS),
    LONG | 0x34: ("DMA0_SKIP1", ADDRESS),
    LONG | 0x92: ("SCALE1_BASE", ADDRESS),
    LONG | 0x93: ("SCALE1_LENGTH", _value(20, 16)),
}

_STORAGE = _modes("storage", 14, 2, "TILE2X2", "TILE3X1", "CHAINED", "NONE")
_BROADCAST = (Field("axes", 0, 3), Field("scalar", 3, 1))
_INDEXED = Field("indexed", 11, 1)
_U85_SCALE = (Field("shift", 0, 6), Field("double_round", 6, 5), Field("scale", 16, 31))
_U85_INPUT_SCALE = (*_U85_SCALE, _modes("rounding", 13, 1, "DOUBLE_SYMMETRIC", "NATURAL"))
_U85_ROUNDINGS = ("DOUBLE_SYMMETRIC", "NATURAL", "DOUBLE_ASYMMETRIC", "SYMMETRIC", "TRUNCATE_TO_ZERO", "FLOOR")
_U85_POOLS = ("MAX", "AVERAGE", "REDUCE_SUM", "SUM", "NONE", "MIN", "ARGMAX_X", "ARGMAX_Y")
_U85_LOGIC = {"EQ": 16, "NE": 17, "GE": 18, "GT": 19, "AND": 33, "OR": 34, "XOR": 35, "NOT": 36, "AND_NOT": 42}
_U85_TABLES = {"U8_U8": 1, "S8_S8": 4, "S8_S16": 5, "S8_S32": 7, "S16_S16": 8, "S16_S32": 9, "TANH": 10, "SIGMOID": 11}
_RESIZE_STEP = (Field("whole", 0, 4), Field("block_whole", 4, 11), Field("part", 16, 11), Field("block_part", 32, 11))

U85: InstructionSet = _COMMON | {
    0x002: ("OP_CONV", (Field("weights_from_ifm2", 0, 1),)),
    0x005: ("OP_POOL", (_modes("mode", 0, 3, *_U85_POOLS),)),
    0x006: ("OP_ELEMENTWISE", (_modes("mode", 0, 6, *_ARITHMETIC, "LSR", "DIV", **_U85_LOGIC),)),
    0x007: ("OP_RESIZE", (_modes("mode", 0, 2, "BILINEAR", "REPLICATE", "NEAREST"),)),
    0x105: ("IFM_PRECISION", (*_INPUT_TYPE, _STORAGE)),
    0x108: ("IFM_BROADCAST", _BROADCAST),
    0x114: (
        "OFM_PRECISION",
        (
            *_OUTPUT_TYPE,
            _modes("reverse", 9, 2, "NONE", "H", "W", "C"),
            _modes("transpose", 11, 3, "HWC", "WHC", "HCW", "WCH", CHW=6, CWH=7),
            _STORAGE,
        ),
    ),
    0x124: (
        "ACC_FORMAT",
        (
            _modes("bits", 0, 2, "32", "48"),
            _modes("start", 4, 2, "RESET", "KEEP", "IFM2"),
            Field("no_output", 6, 1),
            _modes("microblock", 8, 3, "1X1", "1X2", "1X4", "2X2", "2X4", "4X4"),
        ),
    ),
    0x125: (
        "ACTIVATION",
        (_modes("function", 0, 5, "NONE", **_U85_TABLES), Field("table", 5, 3), Field("wrap", 12, 1)),
    ),
    0x12A: ("RESIZE_X_SCALE_N_M1", _value(11)),
    0x12B: ("RESIZE_Y_SCALE_N_M1", _value(11)),
    0x12C: ("RESIZE_X_OFFSET", _value(12)),
    0x12D: ("RESIZE_Y_OFFSET", _value(12)),
    0x12E: ("WEIGHT_FORMAT", (_modes("format", 0, 1, "STANDARD", "FAST"), Field("sparse", 4, 1))),
    0x130: ("DMA0_SRC_REGION", (*_DMA_REGION, _DMA_DIMENSIONS, _INDEXED)),
    0x131: ("DMA0_DST_REGION", (*_DMA_REGION, _INDEXED)),
    0x134: ("DMA0_IDX_REGION", _value(3)),
    0x180: ("IFM2_BROADCAST", _BROADCAST),
    0x185: ("IFM2_PRECISION", (*_INPUT_TYPE, _STORAGE)),
    LONG | 0x24: ("OFM_SCALE", (*_U85_SCALE, _modes("rounding", 13, 3, *_U85_ROUNDINGS))),
    LONG | 0x25: ("IFM_SCALE", _U85_INPUT_SCALE),
    LONG | 0x26: ("IFM2_SCALE", _U85_INPUT_SCALE),
    LONG | 0x27: ("OP_SCALAR", _value(32, 16)),  # a register, despite its name
    LONG | 0x33: ("DMA0_SRC_STRIDE0", ADDRESS),
    LONG | 0x34: ("DMA0_SRC_STRIDE1", ADDRESS),
    LONG | 0x35: ("DMA0_DST_STRIDE0", ADDRESS),
    LONG | 0x36: ("DMA0_DST_STRIDE1", ADDRESS),
    LONG | 0x37: ("DMA0_IDX", ADDRESS),
    LONG | 0x38: ("DMA0_IDX_MAX", _value(31, 16)),
    LONG | 0x39: ("DMA0_IDX_SKIP1", ADDRESS),
    LONG | 0x92: ("WEIGHT2_BASE", ADDRESS),
    LONG | 0x93: ("WEIGHT2_LENGTH", _value(32, 16)),
    LONG | 0x94: ("WEIGHT3_BASE", ADDRESS),
    LONG | 0x95: ("WEIGHT3_LENGTH", _value(32, 16)),
    LONG | 0x96: ("RESIZE_X_STEP", _RESIZE_STEP),
    LONG | 0x97: ("RESIZE_Y_STEP", _RESIZE_STEP),
    LONG | 0x100: ("OP_BRANCH", (_modes("mode", 0, 1, "ALWAYS", "IF_TRUE"), Field("target", 16, 32))),
}
