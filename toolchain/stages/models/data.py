"""Turns what a case gives as data into argument tuples like its example, and refuses what is unfit."""

import contextlib
import inspect
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toolchain.internals.trees import tree_leaves, tree_structure, tree_unflatten
from toolchain.spec.case import Streams
from toolchain.spec.errors import DataError, mistakes_in
from toolchain.stages.models import data_files, media_files
from toolchain.stages.models.data_folders import files_in
from toolchain.stages.models.fitting import Rows, TensorRows, check_like_example, count_samples, side_by_side
from toolchain.stages.models.labels import flat
from toolchain.stages.models.signature import Signature

Sample = tuple[Any, ...]
Labelled = Iterator[tuple[Sample, Any]]
NEW_STREAM = object()
"""It stands among the samples where the state starts afresh."""


class Reader:
    """Reads the data of one case. The inputs that its outputs feed may be left out, and start as the example's."""

    def __init__(
        self,
        signature: Signature,
        fed_inputs: Iterable[int] = (),
        prepare: Callable[..., Any] | None = None,
        warn: Callable[[str], None] = print,
    ) -> None:
        self._signature, self._prepare, self._warn = signature, prepare, warn
        self._leaves, self._fed = tree_leaves(signature.example), set(fed_inputs)
        self._open = [at for at in range(len(self._leaves)) if at not in self._fed]
        self._tensors = [at for at in self._open if torch.is_tensor(self._leaves[at])]
        self._first_sound: tuple[Path, int] | None = None
        self.labels: list[Any] = []
        """One for each sample that was last read, or None where it has none."""
        self.stream_ends: list[int] = []
        """For data that was given as `Streams`, the number of the last sample of each."""

    def samples(self, given: Any, name: str) -> Iterator[Any]:
        """A tuple or a tensor is one sample or a stack; a path names files; anything else that iterates holds many."""
        with mistakes_in("data"):
            self.labels, self.stream_ends = [], []
            given = given() if callable(given) else given
            for stream in self._streams(given, name):
                start = len(self.labels)
                yield NEW_STREAM
                for sample, label in stream:
                    self.labels.append(label)
                    yield sample
                if isinstance(given, Streams) and len(self.labels) > start:
                    self.stream_ends.append(len(self.labels) - 1)
            if not self.labels:
                raise DataError(f"{given if _is_path(given) else name} holds no samples")

    def _streams(self, given: Any, name: str) -> Iterator[Labelled]:
        if not isinstance(given, Streams):
            yield self._in_files(Path(given)) if _is_path(given) else self._in_python(given, name)
        elif _is_path(source := given.source() if callable(given.source) else given.source):
            for file, label in files_in(Path(source), self._warn):
                yield _labelled_at_the_end(self._in_file(file, None, is_alone=False), label)
        else:
            for number, stream in enumerate(source):
                yield from self._streams(stream, f"stream {number} of {name}")

    def _in_python(self, given: Any, name: str) -> Labelled:
        items: Any = [given] if isinstance(given, tuple | dict | torch.Tensor | np.ndarray) else given
        if not (hasattr(items, "__iter__") or hasattr(items, "__getitem__")):
            raise DataError(f"{name} must be a tuple of inputs, a list of them or a path, not {type(items).__name__}")
        if not hasattr(items, "__iter__") and hasattr(items, "__len__"):  # A Dataset need not raise IndexError.
            items = map(items.__getitem__, range(len(items)))
        for number, item in enumerate(items):
            arguments, label = self._signature.arguments(item, f"sample {number} of {name}"), None
            if self._has_label(arguments):
                arguments, label = arguments[:-1], arguments[-1]
            yield from self._fitted(self._prepared(arguments), label, f"sample {number} of {name}")

    def _has_label(self, arguments: Sample) -> bool:
        """One value more than the model takes is a label."""
        counts = {len(self._leaves), len(self._open)}
        return (
            len(tree_leaves(arguments)) not in counts
            and len(arguments) > 1
            and len(tree_leaves(arguments[:-1])) in counts
        )

    def _in_files(self, path: Path) -> Labelled:
        for file, label in files_in(path, self._warn):
            yield from self._in_file(file, label, is_alone=file == path)

    def _in_file(self, file: Path, label: Any, *, is_alone: bool) -> Labelled:
        if file.suffix.lower() in media_files.SUFFIXES:
            with data_files.explained(file):
                decoded = media_files.decode(file)
                rate = self._checked_rate(file, decoded.rate)
            label = label if decoded.labels is None else decoded.labels
            place = f"{file}, of {decoded.rate} Hz" if decoded.rate else str(file)
            yield from self._from_tensors(self._prepared((decoded.values,), *rate), label, place)
            return
        names = [self._signature.names[at] for at in self._tensors]
        for columns, labels in _explaining(data_files.read_arrays(file, names), file):
            labels = label if labels is None else labels
            if self._prepare is None:
                yield from self._from_columns(columns, labels, str(file), data_files.explained(file))
                continue
            # A file that is all the data holds a sample in each row, and one among many holds one sample.
            count, skipped = (columns[0].shape[0], 1) if is_alone and columns[0].shape else (1, 0)
            for own in _each_label(labels, count, str(file)):
                with data_files.explained(file):
                    raw = tuple(
                        one.take(math.prod(one.shape[skipped:])).reshape(one.shape[skipped:]) for one in columns
                    )
                yield from self._from_tensors(self._prepared(raw), own, str(file))

    def _checked_rate(self, file: Path, rate: int | None) -> tuple[int, ...]:
        """Returns it if `prepare` takes it. Otherwise all the sounds of the case must have the same."""
        if rate is None:
            return ()
        if self._prepare and _takes_two(self._prepare):
            return (rate,)
        first, usual = self._first_sound = self._first_sound or (file, rate)
        if rate != usual:
            advice = "give the Case a function such as prepare=lambda x, rate: resample(x, rate)"
            raise DataError(f"its sample rate is {rate} Hz, but that of {first} is {usual} Hz; {advice}")
        return ()

    def _prepared(self, arguments: Sample, *more: Any) -> Sample:
        if self._prepare is None:
            return arguments
        return self._signature.arguments(self._prepare(*arguments, *more), "what `prepare` gives")

    def _fitted(self, arguments: Sample, label: Any, place: str) -> Labelled:
        leaves = tree_leaves(arguments)
        if len(leaves) == len(self._leaves):
            leaves = [leaves[at] for at in self._open]
        wanted = [self._leaves[at] for at in self._open]
        if not (problem := check_like_example(leaves, wanted)):
            yield self._whole(dict(zip(self._open, leaves, strict=True)), place), label
            return
        constants = ([None if torch.is_tensor(leaf) else leaf for leaf in side] for side in (leaves, wanted))
        if check_like_example(*constants):
            raise DataError(f"the inputs in {place} {problem}")
        yield from self._from_tensors(tuple(leaves), label, place)

    def _from_tensors(self, arguments: Sample, label: Any, place: str) -> Labelled:
        columns: list[Rows] = [TensorRows(leaf) for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]
        return self._from_columns(columns, label, place, _naming(place))

    def _from_columns(self, columns: list[Rows], labels: Any, place: str, explaining: Any) -> Labelled:
        """Arrays hold the tensors alone; the other arguments are the example's."""
        wanted = [self._leaves[at] for at in self._tensors]
        if len(columns) == len(every := [at for at, leaf in enumerate(self._leaves) if torch.is_tensor(leaf)]):
            columns = [column for at, column in zip(every, columns, strict=True) if at not in self._fed]
        with explaining:
            each = _each_label(labels, count_samples(columns, wanted), "it")
            for number, (tensors, label) in enumerate(zip(side_by_side(columns, wanted), each, strict=True)):
                yield self._whole(dict(zip(self._tensors, tensors, strict=True)), f"sample {number}"), label

    def _whole(self, values: dict[int, Any], place: str) -> Sample:
        for at, leaf in values.items():
            if torch.is_tensor(leaf) and leaf.is_floating_point():
                if leaf.isnan().any():
                    raise DataError(f"the inputs in {place} hold NaN")
                # Infinity is let through where the example has it too, as an attention mask does.
                if leaf.isinf().any() and not self._leaves[at].isinf().any():
                    raise DataError(f"the inputs in {place} hold infinity")
        leaves = [values.get(at, leaf) for at, leaf in enumerate(self._leaves)]
        return tuple(tree_unflatten(leaves, tree_structure(self._signature.example)))


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _takes_two(function: Callable[..., Any]) -> bool:
    with contextlib.suppress(ValueError):  # One that is built in has no signature.
        parameters = inspect.signature(function).parameters.values()
        return sum(one.default is one.empty and one.kind == one.POSITIONAL_OR_KEYWORD for one in parameters) == 2
    return False


def _each_label(labels: Any, count: int, place: str) -> list[Any]:
    """One label serves all the samples, and otherwise they are shared out."""
    if labels is None or isinstance(labels, str | dict) or count == 1:
        return [labels] * count
    if len(every := flat(labels)) == 1:
        return every * count
    if count == 0 or len(every) % count:
        raise DataError(f"{place} holds {len(every)} labels for {count} samples")
    return every if len(every) == count else list(np.asarray(labels).reshape(count, -1))


def _labelled_at_the_end(stream: Labelled, label: Any) -> Labelled:
    """A stream's class can be known only once all of it has been heard."""
    last = next(stream, None)
    for item in stream:
        assert last is not None
        yield last
        last = item
    if last:
        yield last[0], last[1] if label is None else label


def _explaining(items: Iterator[Any], file: Path) -> Iterator[Any]:
    with data_files.explained(file):
        yield from items


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None
