"""Turns what a model file gives as inputs or data into argument tuples."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from toolchain.internals.trees import tree_leaves
from toolchain.spec.errors import UserError


def one_sample(given: Any) -> tuple[Any, ...]:
    given = given() if callable(given) else given
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def many_samples(given: Any, example: tuple[Any, ...], name: str) -> Iterator[tuple[Any, ...]]:
    """A tuple or a tensor is one sample; anything else that can be iterated holds many."""
    given = given() if callable(given) else given
    samples: Iterable[Any] = [given] if isinstance(given, tuple | torch.Tensor) else given
    if isinstance(samples, str | bytes) or not (hasattr(samples, "__iter__") or hasattr(samples, "__getitem__")):
        raise UserError(f"{name} must be a tuple of inputs, or a list of them, not {type(samples).__name__}")
    count = 0
    for count, sample in enumerate(map(one_sample, samples), 1):
        if problem := check_like_example(sample, example):
            raise UserError(f"the inputs in sample {count - 1} of {name} {problem}")
        yield sample
    if count == 0:
        raise UserError(f"{name} holds no samples")


def check_like_example(sample: tuple[Any, ...], example: tuple[Any, ...]) -> str | None:
    found, wanted = ([_describe(leaf) for leaf in tree_leaves(arguments)] for arguments in (sample, example))
    return None if found == wanted else f"are ({', '.join(found)}), but the example inputs are ({', '.join(wanted)})"


def _describe(leaf: Any) -> str:
    """Anything but a tensor is a constant of the exported graph, so it has to keep its value."""
    if isinstance(leaf, torch.Tensor):
        return f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"
    return repr(leaf) if isinstance(leaf, int | float | str | None) else type(leaf).__name__
