"""Turns what a model file gives as inputs or data into argument tuples, and refuses those that are unfit."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toolchain.internals.trees import tree_leaves, tree_map
from toolchain.spec.errors import DataError, mistakes_in
from toolchain.stages.models import data_files

Sample = tuple[Any, ...]


@mistakes_in("data")
def one_sample(given: Any) -> Sample:
    given = given() if callable(given) else given
    sample = tuple(given) if isinstance(given, tuple | list) else (given,)
    return tuple(tree_map(lambda leaf: torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, sample))


def many_samples(given: Any, example: Sample, name: str, warn: Callable[[str], None] = print) -> Iterator[Sample]:
    """A tuple or a tensor is one sample; a path names files of them; anything else that can be iterated holds many."""
    with mistakes_in("data"):
        yield from _checked_samples(given() if callable(given) else given, example, name, warn)


def _checked_samples(given: Any, example: Sample, name: str, warn: Callable[[str], None]) -> Iterator[Sample]:
    from_files = isinstance(given, str | os.PathLike)
    if from_files and (skipped := data_files.skipped_in(Path(given))):
        warn(skipped)
    count = 0
    for place, sample in _in_files(Path(given), example) if from_files else _in_python(given, name):
        if problem := check_like_example(sample, example) or _check_finite(sample, example):
            raise DataError(f"the inputs in {place} {problem}")
        count += 1
        yield sample
    if count == 0:
        raise DataError(f"{given if from_files else name} holds no samples")


def _in_python(given: Any, name: str) -> Iterator[tuple[str, Sample]]:
    samples: Iterable[Any] = [given] if isinstance(given, tuple | torch.Tensor | np.ndarray) else given
    if not (hasattr(samples, "__iter__") or hasattr(samples, "__getitem__")):
        raise DataError(f"{name} must be a tuple of inputs, a list of them or a path, not {type(samples).__name__}")
    return ((f"sample {number} of {name}", one_sample(sample)) for number, sample in enumerate(samples))


def _in_files(path: Path, example: Sample) -> Iterator[tuple[str, Sample]]:
    """Files hold the tensors alone; the other arguments are the example's."""
    wanted = [leaf for leaf in tree_leaves(example) if torch.is_tensor(leaf)]
    for file in data_files.data_files(path):
        for number, tensors in enumerate(data_files.read_samples(file, wanted)):
            yield f"sample {number} of {file}", _filled_in(example, iter(tensors))


def _filled_in(example: Sample, tensors: Iterator[torch.Tensor]) -> Sample:
    return tuple(tree_map(lambda leaf: next(tensors) if torch.is_tensor(leaf) else leaf, example))


@mistakes_in("data")
def labels_of(given: Any, held_out: Any) -> np.ndarray | None:
    """The class of each held-out sample: given apart, or under `labels` in the samples' own .npz files."""
    given = given() if callable(given) else given
    source = held_out if given is None else given
    if isinstance(source, str | os.PathLike):
        files = data_files.data_files(Path(source))
        found = [data_files.read_labels(file, only_if_named=given is None) for file in files]
        parts = [part.ravel() for part in found if part is not None]
        labels = np.concatenate(parts) if parts else None
    else:
        labels = None if given is None else np.asarray(list(given)).ravel()
    if labels is not None and labels.dtype.kind not in "iu":
        raise DataError(f"labels must be whole numbers, one class for each sample, not {labels.dtype}")
    return labels


def check_like_example(sample: Sample, example: Sample) -> str | None:
    found, wanted = ([_describe(leaf) for leaf in tree_leaves(arguments)] for arguments in (sample, example))
    return None if found == wanted else f"are ({', '.join(found)}), but the example inputs are ({', '.join(wanted)})"


def _check_finite(sample: Sample, example: Sample) -> str | None:
    """Infinity is let through where the example has it too, as an attention mask does."""
    for leaf, like in zip(tree_leaves(sample), tree_leaves(example), strict=True):
        if torch.is_tensor(leaf) and leaf.is_floating_point():
            if leaf.isnan().any():
                return "hold NaN"
            if leaf.isinf().any() and not like.isinf().any():
                return "hold infinity"
    return None


def _describe(leaf: Any) -> str:
    """Anything but a tensor is a constant of the exported graph, so it has to keep its value."""
    if isinstance(leaf, torch.Tensor):
        return f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"
    return repr(leaf) if isinstance(leaf, int | float | str | None) else type(leaf).__name__
