"""Makes rules for TOSA graphs. The commonest kind puts a barrier between two operators."""

import functools
from collections.abc import Callable, Collection, Iterator

from toolchain.rules import VELA, Found, Rule, summary_of
from toolchain.tosa import barriers
from toolchain.tosa.graph import Block, Operator, Tensor

Matches = Callable[[Block, Operator], object]
Edit = Callable[[Block, Operator], None]
Where = Callable[[Block, Operator, Operator], object]
Barrier = Callable[[Block, Tensor], Tensor]


def rule_for(
    name: str, summary: str, npus: tuple[str, ...], matches: Matches, change: Edit | None, *flags: str
) -> Rule:
    """Makes a rule whose site is a block with one of its operators. `flags` are for Vela."""

    def match(site: tuple[Block, Operator]) -> Found:
        return (lambda: change(*site) if change else None) if matches(*site) else None

    return Rule(name, "workaround", "tosa", match, summary, VELA, npus, flags)


def workaround(npus: tuple[str, ...], change: Edit | None, *flags: str) -> Callable[[Matches], Rule]:
    """Makes a rule of a function that tells its form."""
    return lambda matches: rule_for(matches.__name__, summary_of(matches), npus, matches, change, *flags)


def later_operators(block: Block, tensor: Tensor, through: Collection[str] = ("RESHAPE",)) -> Iterator[Operator]:
    """The readers of a tensor, and of what those of the kinds `through` make of it."""
    for reader in block.readers(tensor):
        yield reader
        if reader.kind in through:
            yield from later_operators(block, reader.output, through)


def between(
    npus: tuple[str, ...],
    first: Collection[str],
    second: Collection[str],
    barrier: Barrier = barriers.clamp,
    through: Collection[str] = ("RESHAPE",),
) -> Callable[[Where], Rule]:
    """Puts a barrier after an operator of a kind in `first` that feeds one in `second`, where the function says so."""

    def as_rule(where: Where) -> Rule:
        @workaround(npus, lambda block, writer: put_after(block, writer, barrier))
        @functools.wraps(where)
        def rule(block: Block, writer: Operator) -> bool:
            if writer.kind not in first or not barriers.can_pass(writer.output):
                return False
            readers = later_operators(block, writer.output, through)
            return any(reader.kind in second and where(block, writer, reader) for reader in readers)

        return rule

    return as_rule


def put_after(block: Block, writer: Operator, barrier: Barrier) -> None:
    """The graph's outputs stay ahead of the barrier."""
    readers = block.readers(writer.output)
    passed = barrier(block.after(writer), writer.output)
    for reader in readers:
        block.redirect(reader, writer.output, passed)
