"""Pairs of operators that Vela merges wrongly.

It has an operator read a slice, or write a part of a concatenation, in place. Several of its later steps then take that
operator apart again, and forget the offset.
"""

from collections.abc import Collection, Sequence

from toolchain.stages.workarounds import barriers
from toolchain.stages.workarounds.graph import Block, Operator
from toolchain.stages.workarounds.workaround import U55, U85, Where, Workaround, between, later_operators, put_after

WRITE_IN_PARTS = ("CONCAT", "PAD", "TILE", "RESIZE")
CONVOLUTIONS = ("CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "CONV3D")
_WINDOWS = ("CONV2D", "DEPTHWISE_CONV2D", "AVG_POOL2D", "MAX_POOL2D")
_ACTIVATIONS = ("TABLE", "CLAMP")
_REDUCTIONS = ("REDUCE_SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL", "ARGMAX")
_ELEMENTWISE = (
    *("RESCALE", "ADD", "SUB", "MUL", "ABS", "NEGATE", "CLZ", "MINIMUM", "MAXIMUM", "SELECT", "TABLE", "CLAMP", "CAST"),
    *("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "BITWISE_NOT", "INTDIV"),
    *("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT", "ARITHMETIC_RIGHT_SHIFT"),
)


def _is_not_part_of_a_convolution(block: Block, writer: Operator, reader: Operator) -> bool:
    source = block.source(writer.inputs[0])
    return source is None or source.kind not in CONVOLUTIONS


def _ends_a_chain(block: Block, writer: Operator, reader: Operator) -> bool:
    return any((source := block.source(one)) and source.kind in _ELEMENTWISE for one in writer.inputs)


def _pads_a_batch(block: Block, writer: Operator, reader: Operator) -> bool:
    return reader.inputs[0].shape[0] > 1 and bool(reader.attribute.PadAsNumpy().any())


def _pads_and_has_variable_weights(block: Block, writer: Operator, reader: Operator) -> bool:
    return reader.inputs[1].data is None and bool(reader.attribute.PadAsNumpy().any())


def _has_two_readers(block: Block, writer: Operator, reshape: Operator) -> bool:
    return len(block.readers(reshape.output)) > 1


def _follows(kinds: Collection[str], through: Sequence[str] = ("RESHAPE",)) -> Where:
    return lambda block, writer, reader: (source := block.source(writer.inputs[0], through)) and source.kind in kinds


def _ends_one_of_several_tables(block: Block, writer: Operator, reader: Operator) -> bool:
    """Vela loads all the tables of a chain before it starts, and one of 16 bits fills the RAM that they share."""
    lookup = block.writer(writer.inputs[0]) if writer.kind == "RESCALE" else writer
    if lookup is None or lookup.kind != "TABLE" or writer.output.dtype == "INT32":
        return False
    return block.kinds["TABLE", "INT16"] > 0 and block.kinds["TABLE", "INT8"] + block.kinds["TABLE", "INT16"] > 1


def _is_an_output_that_is_transposed(block: Block, operator: Operator) -> bool:
    is_moved_output = operator.kind in ("RESHAPE", "TRANSPOSE") and operator.output in block.outputs
    return is_moved_output and any(one.kind == "TRANSPOSE" for one in later_operators(block, operator.output))


def _returns_an_input(block: Block, operator: Operator) -> bool:
    """It is a fault of the whole graph, so the first operator stands for it."""
    return operator is block.operators[0] and any(one in block.inputs for one in block.outputs)


def _copy_returned_inputs(block: Block, first: Operator) -> None:
    block.outputs = [barriers.copy(block.before(first), one) if one in block.inputs else one for one in block.outputs]


MERGING = (
    between("slice_then_rescale", U55 + U85, ["SLICE"], ["RESCALE"]),
    between("slice_then_matmul", U55, ["SLICE"], ["MATMUL"]),
    between("slice_then_padded_window", U55 + U85, ["SLICE"], _WINDOWS, where=_pads_a_batch),
    between("slice_then_reduction", U55 + U85, ["SLICE"], _REDUCTIONS),
    between("slice_then_transposed_convolution", U85, ["SLICE"], ["TRANSPOSE_CONV2D"]),
    between("parts_then_rescale", U55 + U85, WRITE_IN_PARTS, ["RESCALE"]),
    between("rescale_then_parts", U55, ["RESCALE"], WRITE_IN_PARTS, where=_is_not_part_of_a_convolution),
    between("chain_then_parts", U85, _ELEMENTWISE, ["CONCAT", "PAD"], where=_ends_a_chain),
    between(
        "variable_weights_and_padding", U85, ["RESCALE", *_REDUCTIONS], ["CONV2D"], where=_pads_and_has_variable_weights
    ),
    between("reduction_then_parts", U85, _REDUCTIONS, ["CONCAT", "PAD"]),
    between("transpose_clamp_concat", U55, ["TRANSPOSE"], ["CONCAT", "PAD"], through=("RESHAPE", "CLAMP")),
    between("transpose_then_table", ("ethos-u55-32", "ethos-u55-64"), ["TRANSPOSE"], ["TABLE"]),
    between("minimum_then_reshape", U55, ["REDUCE_MIN"], ["RESHAPE"]),
    between("reshaped_rescale_with_two_readers", U55 + U85, ["RESCALE"], ["RESHAPE"], where=_has_two_readers),
    between("reverse_then_activation", U85, ["REVERSE"], _ACTIVATIONS, barriers.copy),
    between(
        "activations_around_transpose",
        U85,
        ["TRANSPOSE"],
        _ACTIVATIONS,
        barriers.copy,
        where=_follows(_ACTIVATIONS, through=("RESHAPE", "RESCALE")),
    ),
    between(
        "two_tables_in_a_chain",
        U85,
        ["TABLE", "RESCALE"],
        _ELEMENTWISE,
        barriers.copy,
        where=_ends_one_of_several_tables,
    ),
    between(
        "two_transposes_then_activation", U55, ["TRANSPOSE"], _ACTIVATIONS, barriers.copy, where=_follows(["TRANSPOSE"])
    ),
    between("two_reversals", U85, ["REVERSE"], ["REVERSE"], barriers.copy),
    Workaround(
        "output_then_transpose",
        U55 + U85,
        _is_an_output_that_is_transposed,
        lambda block, writer: put_after(block, writer, barriers.copy),
    ),
    Workaround("input_as_output", U55 + U85, _returns_an_input, _copy_returned_inputs),
)
