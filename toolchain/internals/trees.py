"""Nested inputs and outputs, flattened in the order that export uses. torch has no public name for this."""

from typing import Any

from torch.utils._pytree import TreeSpec, tree_flatten_with_path, tree_leaves, tree_map, tree_structure, tree_unflatten

__all__ = ["leaf_names", "one_level", "tree_leaves", "tree_map", "tree_structure", "tree_unflatten"]


def one_level(spec: TreeSpec) -> TreeSpec:
    """The outermost container alone."""
    return TreeSpec(spec.type, spec.context, [tree_structure(0)] * spec.num_children)


def leaf_names(tree: Any) -> list[str]:
    """The keys and fields that lead to each leaf, joined by dots. It is empty for a leaf that has only a position."""
    names = []
    for path, _ in tree_flatten_with_path(tree)[0]:
        words = [getattr(step, "key", getattr(step, "name", None)) for step in path]
        first = next((at for at, word in enumerate(words) if word is not None), len(words))
        names.append(
            ".".join(str(getattr(step, "idx", word)) for step, word in zip(path[first:], words[first:], strict=True))
        )
    return names
