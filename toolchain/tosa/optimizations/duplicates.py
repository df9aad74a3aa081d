"""Work that ExecuTorch's decompositions do twice, and sharing that keeps Vela from merging operators."""

from collections.abc import Iterator

from toolchain.tosa.forms import Form, drafted, new_draft, optimization
from toolchain.tosa.graph import Block, Operator, Tensor


@optimization
def computed_once(block: Block, operator: Operator) -> Iterator[Form]:
    """A tensor is computed twice, as a layer norm's centred input is."""
    twin = block.earlier_twins.get(operator.output)
    if twin and twin.is_narrow and operator.kind != "RESHAPE" and block.writer(twin):
        yield Form(new_draft(), {operator.output: twin})


@optimization
def rescale_for_each_reader(block: Block, operator: Operator) -> Iterator[Form]:
    """A tensor that is widened for several readers takes a pass of its own. With one reader, that is free."""

    def is_shared(tensor: Tensor) -> bool:
        widening = block.writer(tensor)
        if not widening or widening.kind != "RESCALE" or not widening.inputs[0].is_narrow or block.is_constant(tensor):
            return False
        return sum(reader.inputs.count(tensor) for reader in block.readers(tensor)) > 1

    def compute(draft: Block) -> Tensor:
        inputs = [draft.like(block.writer(tensor)) if is_shared(tensor) else tensor for tensor in operator.inputs]
        return draft.like(operator, inputs)

    if (
        operator.kind in ("ADD", "SUB", "MUL")
        and operator.output.dtype == "INT32"
        and any(map(is_shared, operator.inputs))
    ):
        yield drafted(operator.output, compute)
