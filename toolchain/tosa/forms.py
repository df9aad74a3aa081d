"""A form computes some tensors of a TOSA graph in another way. It is drafted beside the graph, and may be adopted."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from toolchain.rules import U55, U85, VELA, Found, Rule, summary_of
from toolchain.tosa.graph import Block, Operator, Tensor

NEW_NAME = ".form"
"""This parts the name of a new tensor from that of the old one which it serves, by which layers are traced."""


class Form(NamedTuple):
    draft: Block
    """The new operators. They read the graph's tensors, but the graph does not know of them."""
    replaced: dict[Tensor, Tensor]


class Site(NamedTuple):
    block: Block
    operator: Operator
    adopt_best: Callable[[str, Iterable[Form]], Sequence[str]]
    """Takes a rule's name and its forms, and returns the place if one of them won."""


Forms = Callable[[Block, Operator], Iterator[Form]]


def optimization(forms: Forms) -> Rule:
    """Makes a rule of a function that drafts the forms for an operator."""

    def match(site: Site) -> Found:
        found = forms(site.block, site.operator)
        first = next(found, None)
        return first and (lambda: site.adopt_best(forms.__name__, itertools.chain([first], found)))

    return Rule(forms.__name__, "optimization", "forms", match, summary_of(forms), VELA, U55 + U85)


def new_draft() -> Block:
    return Block("draft", [], [], [], [])


def drafted(old: Tensor, compute: Callable[[Block], Tensor]) -> Form:
    """The form in which one tensor is computed otherwise, perhaps in another shape."""
    draft = new_draft()
    return Form(draft, {old: draft.reshape(compute(draft), old.shape)})


def displaced(block: Block, form: Form) -> set[Operator]:
    """The operators that nothing would need with the form."""
    gone: set[Operator] = set()
    pending = list(form.replaced)
    while pending:
        tensor = pending.pop()
        if (writer := block.writer(tensor)) is None or writer in gone or len(writer.outputs) > 1:
            continue
        is_unread = tensor not in block.outputs and gone.issuperset(block.readers(tensor))
        is_reused = tensor in form.replaced.values() or form.draft.readers(tensor)
        if not is_reused and (is_unread or tensor in form.replaced):
            gone.add(writer)
            pending += writer.inputs
    return gone


def adopt(block: Block, form: Form) -> None:
    """The new operators come last in the block. `in_order` puts them in their places."""
    gone, stem = displaced(block, form), next(iter(form.replaced)).name.partition(NEW_NAME)[0]
    for operator in form.draft.operators:
        operator.output.name = f"{stem}{NEW_NAME}{len(block.tensors)}"
        block.append(operator)
    for old, new in form.replaced.items():
        if new in form.draft.tensors:
            new.name = f"{old.name.partition(NEW_NAME)[0]}{NEW_NAME}{new.name.rpartition(NEW_NAME)[2]}"
        for reader in block.readers(old):
            block.redirect(reader, old, new)
    block.outputs = [form.replaced.get(tensor, tensor) for tensor in block.outputs]
    for operator in gone:
        block.remove(operator)


def in_order(operators: Iterable[Operator]) -> list[Operator]:
    """Each comes after those that it reads, and otherwise as early as it was."""
    pending = list(operators)[::-1]
    writers = {tensor: operator for operator in pending for tensor in operator.outputs}
    placed: dict[Operator, None] = {}
    while pending:
        needed = (writers.get(tensor) for tensor in reversed(pending[-1].inputs))
        if missing := [writer for writer in needed if writer and writer not in placed]:
            pending += missing
        else:
            placed[pending.pop()] = None
    return list(placed)
