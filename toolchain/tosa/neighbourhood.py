"""The few layers around a form, as graphs that can be compiled alone to see whether the form wins."""

from collections.abc import Hashable, Iterable

from toolchain.tosa.forms import Form, displaced, in_order
from toolchain.tosa.graph import Block, Operator, Tensor

# Vela's time goes to compressing weights, so a neighbour with more than this is left out.
_MOST_BYTES_OF_A_NEIGHBOUR = 16 << 10


def without_and_with(block: Block, form: Form) -> tuple[Block, Block]:
    """Both have the layers before and after the form too, since Vela merges neighbours and hands over in place."""
    gone, new = displaced(block, form), set(form.draft.operators)
    after = _layers_after(block, form.replaced) - gone
    read = [tensor for operator in (*gone, *new) for tensor in operator.inputs] + list(form.replaced.values())
    nearest = {writer for tensor in read if (writer := block.writer(tensor))}
    before = {writer for writer in nearest if _is_light(block, writer)}
    shared = _whole_layers(block, before | after, [*read]) - gone
    old = [operator for operator in block.operators if operator in gone or operator in shared]
    known = set(old)
    ends = [
        tensor
        for operator in old
        for tensor in operator.outputs
        if (tensor in block.outputs or not known.issuperset(block.readers(tensor))) and not block.is_constant(tensor)
    ]
    changed = [
        Operator(one.kind, [form.replaced.get(tensor, tensor) for tensor in one.inputs], one.outputs, one.attribute)
        for one in old
        if one not in gone
    ]
    new_ends = list(dict.fromkeys(form.replaced.get(tensor, tensor) for tensor in ends))
    return _as_block(old, ends), _as_block([*changed, *form.draft.operators], new_ends)


def outline(block: Block) -> Hashable:
    """Equal for blocks that differ only in their constants, as the repeated blocks of a network do."""
    numbers = {tensor: number for number, tensor in enumerate(block.inputs)}
    rows = []
    for operator in block.operators:
        geometry = (str(operator.fields.get(name)) for name in ("Stride", "Pad", "Dilation", "Perms", "Axis"))
        rows.append((operator.kind, *geometry, *((numbers[one], one.shape, one.dtype) for one in operator.inputs)))
        numbers |= {tensor: len(numbers) + at for at, tensor in enumerate(operator.outputs)}
    return (*rows, *((numbers[tensor], tensor.shape) for tensor in block.outputs))


def _layers_after(block: Block, tensors: Iterable[Tensor]) -> set[Operator]:
    found, pending = set(), list(tensors)
    while pending:
        for reader in block.readers(tensor := pending.pop()):
            if reader not in found and (_is_light(block, reader) or not tensor.is_narrow):
                found.add(reader)
                pending += (one for one in reader.outputs if reader.kind == "RESHAPE" or not one.is_narrow)
    return found


def _whole_layers(block: Block, operators: set[Operator], tensors: list[Tensor]) -> set[Operator]:
    """Adds what computes their constants, and the sums that they rescale."""
    found, pending = set(operators), tensors + [tensor for operator in operators for tensor in operator.inputs]
    while pending:
        tensor = pending.pop()
        is_inside = not tensor.is_narrow or block.is_constant(tensor)
        if is_inside and (writer := block.writer(tensor)) and writer not in found:
            found.add(writer)
            pending += writer.inputs
    return found


def _is_light(block: Block, operator: Operator) -> bool:
    layer = (
        block.source(operator.inputs[0]) if operator.kind == "RESCALE" and not operator.inputs[0].is_narrow else None
    )
    constants = (tensor.data for tensor in (layer or operator).inputs if tensor.data is not None)
    return sum(map(len, constants)) <= _MOST_BYTES_OF_A_NEIGHBOUR


def _as_block(operators: list[Operator], outputs: list[Tensor]) -> Block:
    ordered = in_order(operators)
    made = [tensor for operator in ordered for tensor in operator.outputs]
    read = dict.fromkeys([*(tensor for operator in ordered for tensor in operator.inputs), *outputs])
    known = set(made)
    inputs = [tensor for tensor in read if tensor not in known]
    return Block("main", inputs, outputs, [*inputs, *made], ordered)
