"""Inputs and outputs in classes of the model's own, such as a dataclass. No later stage can import those."""

import dataclasses
from typing import Any

import torch
from torch.export import ExportedProgram

from toolchain.internals.trees import tree_leaves, tree_structure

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
    """Makes inputs or outputs that have such a class a plain tuple. A compiled program has them flat anyway."""
    signature = program.module_call_graph[0].signature
    if _has_own_class(signature.out_spec):
        signature.out_spec = tree_structure((0,) * signature.out_spec.num_leaves)
    if _has_own_class(signature.in_spec):
        count = signature.in_spec.num_leaves
        signature.in_spec = tree_structure(((0,) * count, {}))
        signature.forward_arg_names = [f"input_{number}" for number in range(count)]


def _has_own_class(spec: Any) -> bool:
    if spec.is_leaf():
        return False
    is_known = f"{spec.type.__module__}.{spec.type.__name__}".startswith(_KNOWN_EVERYWHERE)
    return not is_known or any(map(_has_own_class, spec.children()))
