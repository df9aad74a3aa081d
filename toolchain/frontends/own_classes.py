"""Inputs and outputs in classes of the model's own, such as a dataclass. No later stage can import those."""

import dataclasses
from typing import Any

import torch
from torch.export import ExportedProgram

from toolchain.internals.trees import one_level, tree_leaves, tree_structure

_KNOWN_EVERYWHERE = ("builtins.", "collections.OrderedDict", "torch.")


def register_dataclasses(values: Any) -> bool:
    """Lets export take apart each dataclass among the values. Returns whether there was one that it did not know."""
    kinds = {type(leaf) for leaf in tree_leaves(values) if dataclasses.is_dataclass(leaf)}
    for kind in kinds:
        torch.export.register_dataclass(kind)
    if kinds:
        register_dataclasses(values)  # Their fields may hold others.
    return bool(kinds)


def flatten_own_classes(program: ExportedProgram) -> None:
    """Puts a plain tuple in the place of each value of such a class. A compiled program has them flat anyway."""
    signature = program.module_call_graph[0].signature
    signature.in_spec, signature.out_spec = (
        tree_structure(_plain(spec)) for spec in (signature.in_spec, signature.out_spec)
    )


def _plain(spec: Any) -> Any:
    """A value of that structure, with zeros for its leaves."""
    if spec.is_leaf():
        return 0
    children = list(map(_plain, spec.children()))
    if f"{spec.type.__module__}.{spec.type.__name__}".startswith(_KNOWN_EVERYWHERE):
        return one_level(spec).unflatten(children)
    return tuple(children)
