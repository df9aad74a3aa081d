"""Nested inputs and outputs, flattened in the order that export uses. torch has no public name for this."""

from torch.utils._pytree import tree_leaves, tree_map, tree_unflatten

__all__ = ["tree_leaves", "tree_map", "tree_unflatten"]
