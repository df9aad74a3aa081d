"""What a workaround is, and the commonest kind: a barrier between two operators."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from toolchain.stages.workarounds import barriers
from toolchain.stages.workarounds.graph import Block, Operator, Tensor

Matches = Callable[[Block, Operator], object]
Where = Callable[[Block, Operator, Operator], object]
Barrier = Callable[[Block, Tensor], Tensor]

U55, U85 = ("ethos-u55-*", "ethos-u65-*"), ("ethos-u85-*",)


class Workaround(NamedTuple):
    name: str
    npus: tuple[str, ...]
    """Patterns for the accelerators that have the fault."""
    matches: Matches
    change: Callable[[Block, Operator], None] = lambda block, operator: None
    vela_flags: tuple[str, ...] = ()


def later_operators(block: Block, tensor: Tensor, through: Collection[str] = ("RESHAPE",)) -> Iterator[Operator]:
    """The readers of a tensor, and of what those of the kinds `through` make of it."""
    for reader in block.readers(tensor):
        yield reader
        if reader.kind in through:
            yield from later_operators(block, reader.output, through)


def between(
    name: str,
    npus: tuple[str, ...],
    first: Collection[str],
    second: Collection[str],
    barrier: Barrier = barriers.clamp,
    through: Collection[str] = ("RESHAPE",),
    where: Where = lambda block, writer, reader: True,
) -> Workaround:
    """Puts a barrier after each operator of a kind in `first` that feeds one of a kind in `second`."""

    def matches(block: Block, writer: Operator) -> bool:
        if writer.kind not in first or not barriers.can_pass(writer.output):
            return False
        readers = later_operators(block, writer.output, through)
        return any(reader.kind in second and where(block, writer, reader) for reader in readers)

    return Workaround(name, npus, matches, lambda block, writer: put_after(block, writer, barrier))


def put_after(block: Block, writer: Operator, barrier: Barrier) -> None:
    """The graph's outputs stay ahead of the barrier."""
    readers = block.readers(writer.output)
    passed = barrier(block.after(writer), writer.output)
    for reader in readers:
        block.redirect(reader, writer.output, passed)
