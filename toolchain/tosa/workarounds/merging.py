"""Pairs of operators that Vela merges wrongly.

It has an operator read a slice, or write a part of a concatenation, in place. Several of its later steps then take that
operator apart again, and forget the offset.
"""

from collections.abc import Collection, Sequence

from toolchain.rules import U55, U85
from toolchain.tosa import barriers
from toolchain.tosa.graph import Block, Operator
from toolchain.tosa.sites import between, later_operators, put_after, workaround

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


def _follows(block: Block, writer: Operator, kinds: Collection[str], through: Sequence[str] = ("RESHAPE",)) -> bool:
    source = block.source(writer.inputs[0], through)
    return source is not None and source.kind in kinds


def _copy_returned_inputs(block: Block, first: Operator) -> None:
    block.outputs = [
        barriers.copy(block.before(first), output) if output in block.inputs else output for output in block.outputs
    ]


@between(U55 + U85, ["SLICE"], ["RESCALE"])
def slice_then_rescale(*_: object) -> bool:
    """A RESCALE to 32 bits loses the offset of a SLICE before it."""
    return True


@between(U55, ["SLICE"], ["MATMUL"])
def slice_then_matmul(*_: object) -> bool:
    """MATMUL ignores the depth of a SLICE before it."""
    return True


@between(U55 + U85, ["SLICE"], _REDUCTIONS)
def slice_then_reduction(*_: object) -> bool:
    """A reduction reads other elements than its SLICE's."""
    return True


@between(U85, ["SLICE"], ["TRANSPOSE_CONV2D"])
def slice_then_transposed_convolution(*_: object) -> bool:
    """TRANSPOSE_CONV2D loses the offset of a SLICE before it."""
    return True


@between(U55 + U85, WRITE_IN_PARTS, ["RESCALE"])
def parts_then_rescale(*_: object) -> bool:
    """A RESCALE scales the parts of a CONCAT, PAD, TILE or RESIZE wrongly."""
    return True


@between(U85, _REDUCTIONS, ["CONCAT", "PAD"])
def reduction_then_parts(*_: object) -> bool:
    """A reduction writes its part of a CONCAT or PAD in the wrong shape."""
    return True


@between(U55, ["TRANSPOSE"], ["CONCAT", "PAD"], through=("RESHAPE", "CLAMP"))
def transpose_clamp_concat(*_: object) -> bool:
    """TRANSPOSE, CLAMP and CONCAT in a row give other values."""
    return True


@between(("ethos-u55-32", "ethos-u55-64"), ["TRANSPOSE"], ["TABLE"])
def transpose_then_table(*_: object) -> bool:
    """A TABLE after a TRANSPOSE is loaded beyond the internal RAM."""
    return True


@between(U55, ["REDUCE_MIN"], ["RESHAPE"])
def minimum_then_reshape(*_: object) -> bool:
    """A reshaped REDUCE_MIN repeats one element."""
    return True


@between(U85, ["REVERSE"], _ACTIVATIONS, barriers.copy)
def reverse_then_activation(*_: object) -> bool:
    """An activation after CLAMP and REVERSE is omitted."""
    return True


@between(U85, ["REVERSE"], ["REVERSE"], barriers.copy)
def two_reversals(*_: object) -> bool:
    """Two REVERSEs of a batch reach outside scratch."""
    return True


@between(U55 + U85, ["SLICE"], _WINDOWS)
def slice_then_padded_window(block: Block, writer: Operator, reader: Operator) -> bool:
    """A window over a sliced batch has all its padding at the end."""
    return reader.inputs[0].shape[0] > 1 and bool(reader.attribute.PadAsNumpy().any())


@between(U55, ["RESCALE"], WRITE_IN_PARTS)
def rescale_then_parts(block: Block, writer: Operator, reader: Operator) -> bool:
    """A RESCALE from 32 bits loses its offset in a CONCAT or PAD."""
    source = block.source(writer.inputs[0])
    return source is None or source.kind not in CONVOLUTIONS


@between(U85, _ELEMENTWISE, ["CONCAT", "PAD"])
def chain_then_parts(block: Block, writer: Operator, reader: Operator) -> bool:
    """Chained elementwise operators miss their part of a CONCAT."""
    return any((source := block.source(tensor)) and source.kind in _ELEMENTWISE for tensor in writer.inputs)


@between(U85, ["RESCALE", *_REDUCTIONS], ["CONV2D"])
def variable_weights_and_padding(block: Block, writer: Operator, reader: Operator) -> bool:
    """A CONV2D with variable weights misplaces its padding."""
    return reader.inputs[1].data is None and bool(reader.attribute.PadAsNumpy().any())


@between(U55 + U85, ["RESCALE"], ["RESHAPE"])
def reshaped_rescale_with_two_readers(block: Block, writer: Operator, reshape: Operator) -> bool:
    """Two readers of a reshaped RESCALE use the wrong strides."""
    return len(block.readers(reshape.output)) > 1


@between(U85, ["TRANSPOSE"], _ACTIVATIONS, barriers.copy)
def activations_around_transpose(block: Block, writer: Operator, reader: Operator) -> bool:
    """The second of two activations around a TRANSPOSE is lost."""
    return _follows(block, writer, _ACTIVATIONS, ("RESHAPE", "RESCALE"))


@between(U85, ["TABLE", "RESCALE"], _ELEMENTWISE, barriers.copy)
def two_tables_in_a_chain(block: Block, writer: Operator, reader: Operator) -> bool:
    """In a chain with a 16-bit TABLE, one table overwrites another.

    Vela loads all the tables of a chain before it starts, and one of 16 bits fills the RAM that they share.
    """
    lookup = block.writer(writer.inputs[0]) if writer.kind == "RESCALE" else writer
    if lookup is None or lookup.kind != "TABLE" or writer.output.dtype == "INT32":
        return False
    return block.kinds["TABLE", "INT16"] > 0 and block.kinds["TABLE", "INT8"] + block.kinds["TABLE", "INT16"] > 1


@between(U55, ["TRANSPOSE"], _ACTIVATIONS, barriers.copy)
def two_transposes_then_activation(block: Block, writer: Operator, reader: Operator) -> bool:
    """An activation after two transposes that cancel is omitted."""
    return _follows(block, writer, ["TRANSPOSE"])


@workaround(U55 + U85, lambda block, writer: put_after(block, writer, barriers.copy))
def output_then_transpose(block: Block, operator: Operator) -> bool:
    """An output that is also transposed is omitted."""
    is_moved_output = operator.kind in ("RESHAPE", "TRANSPOSE") and operator.output in block.outputs
    return is_moved_output and any(reader.kind == "TRANSPOSE" for reader in later_operators(block, operator.output))


@workaround(U55 + U85, _copy_returned_inputs)
def input_as_output(block: Block, operator: Operator) -> bool:
    """Vela refuses an input that is also an output.

    It is a fault of the whole graph, so the first operator stands for it.
    """
    return operator is block.operators[0] and any(output in block.inputs for output in block.outputs)
