"""Turns what a case gives as data into argument tuples like its example, and refuses what is unfit."""

import contextlib
import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toolchain.data import data_files, media_files, tables
from toolchain.data.channels import channel_advice, misread_channels, still_has_its_channels
from toolchain.data.column_order import ColumnOrder, Header
from toolchain.data.data_folders import files_in
from toolchain.data.fitting import (
    Rows,
    ShapeError,
    TensorRows,
    check_like_example,
    count_samples,
    describe,
    take_sample,
)
from toolchain.data.labels import flat
from toolchain.data.limits import SampleLimit
from toolchain.data.media_files import Sound
from toolchain.data.media_scales import MediaScales
from toolchain.data.signature import Signature, parameters_of
from toolchain.internals.trees import tree_leaves, tree_structure, tree_unflatten
from toolchain.spec.case import Streams
from toolchain.spec.errors import DataError, mistakes_in

Sample = tuple[Any, ...]
Labelled = Iterator[tuple[Sample, Any]]
NEW_STREAM = object()
"""This marker stands among the samples where the state starts afresh."""


class Reader:
    """Reads the data of one case. The inputs that its outputs feed may be left out, and start as the example's."""

    def __init__(
        self,
        signature: Signature,
        fed_inputs: Iterable[int] = (),
        prepare: Callable[..., Any] | None = None,
        warn: Callable[[str], None] = print,
        calibration: Any = None,
    ) -> None:
        """`calibration` sets the order of the columns of tables, even if other data is read before it."""
        self._signature, self._prepare, self._warn = signature, prepare, warn
        self._leaves, self._fed = tree_leaves(signature.example), set(fed_inputs)
        self._open = [at for at in range(len(self._leaves)) if at not in self._fed]
        self._tensors = [at for at in self._open if torch.is_tensor(self._leaves[at])]
        self._sample_bytes = sum(leaf.nbytes for leaf in self._leaves if torch.is_tensor(leaf))
        self._limit = SampleLimit("the data", self._sample_bytes)
        self._unread_calibration = calibration
        self._columns = ColumnOrder(lambda: _first_header(self._unread_calibration))
        self._array_orders: data_files.Orders = {}
        self._scales = MediaScales(_takes_two(prepare), warn)
        self._checked_channels = {1}
        self.labels: list[Any] = []
        """A label for each sample that was last read, or None where it has none."""
        self.stream_ends: list[int] = []
        """For data that was given as `Streams`, the number of the last sample of each."""

    def samples(self, given: Any, name: str) -> Iterator[Any]:
        """A tuple or a tensor is one sample or a stack; a path names files; anything else that iterates holds many."""
        with mistakes_in("data"):
            self.labels, self.stream_ends = [], []
            self._limit = SampleLimit(name, self._sample_bytes)
            if given is self._unread_calibration:
                self._unread_calibration = None
            given = _called(given)
            for stream in self._streams(given, name):
                start = len(self.labels)
                yield NEW_STREAM
                for sample, label in stream:
                    self._limit.count_one()
                    self.labels.append(label)
                    yield sample
                if isinstance(given, Streams) and len(self.labels) > start:
                    self.stream_ends.append(len(self.labels) - 1)
            if not self.labels:
                raise DataError(f"{given if _is_path(given) else name} holds no samples")

    def _streams(self, given: Any, name: str) -> Iterator[Labelled]:
        if not isinstance(given, Streams):
            yield self._in_files(Path(given)) if _is_path(given) else self._in_python(given, name)
        elif _is_path(source := _called(given.source)):
            for file, label in self._limit.within(files_in(Path(source), self._warn)):
                yield _labelled_at_the_end(self._in_file(file, None, is_alone=False), label)
        else:
            for number, stream in enumerate(self._limit.within(source)):
                yield from self._streams(stream, f"stream {number} of {name}")

    def _in_python(self, given: Any, name: str) -> Labelled:
        items: Any = [given] if isinstance(given, tuple | dict | torch.Tensor | np.ndarray) else given
        if not (hasattr(items, "__iter__") or hasattr(items, "__getitem__")):
            raise DataError(f"{name} must be a tuple of inputs, a list of them or a path, not {type(items).__name__}")
        if not hasattr(items, "__iter__") and hasattr(items, "__len__"):  # A Dataset need not raise IndexError.
            items = map(items.__getitem__, self._limit.within(range(len(items))))
        else:
            items = self._limit.within(items)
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
        for file, label in self._limit.within(files_in(path, self._warn)):
            yield from self._in_file(file, label, is_alone=file == path)

    def _in_file(self, file: Path, label: Any, *, is_alone: bool) -> Labelled:
        if not file.is_file():
            raise DataError(f"{file} is a broken link, or no ordinary file")
        if file.suffix.lower() in media_files.SUFFIXES:
            return self._in_media(file, label)
        if file.suffix.lower() == tables.SUFFIX:
            return self._in_table(file, label)
        return self._in_arrays(file, label, is_alone=is_alone)

    def _in_table(self, file: Path, label: Any) -> Labelled:
        with data_files.explained(file):
            table = tables.read_table(file)
        values = torch.from_numpy(self._columns.arranged(file, table)).squeeze(1)
        advice = "Each column but the labels is an input; delete any other, or pick the inputs with `prepare`"
        arguments = self._prepared_from(file, (values,))
        yield from self._from_tensors(arguments, table.labels or label, str(file), None if self._prepare else advice)

    def _in_media(self, file: Path, label: Any) -> Labelled:
        with data_files.explained(file):
            media = media_files.decode(file)
            more = self._scales.for_prepare(file, media)
        advice = channel_advice(media, self._leaves[self._tensors[0]]) if self._tensors else None
        arguments = self._prepared_from(file, (media.values,), *more, advice=advice)
        if self._prepare and media.channels not in self._checked_channels:
            self._checked_channels.add(media.channels)
            examples = [self._leaves[at] for at in self._tensors]
            if problem := misread_channels(media, lambda values: self._prepared((values,), *more), examples):
                raise DataError(f"{file}: `prepare` {problem}. {advice or 'Mix or pick the channels'}")
        if not any(still_has_its_channels(media, leaf) for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)):
            advice = None
        place = f"{file}, of {media.rate} Hz" if isinstance(media, Sound) else str(file)
        yield from self._from_tensors(arguments, label, place, advice)

    def _in_arrays(self, file: Path, label: Any, *, is_alone: bool) -> Labelled:
        names = [self._signature.names[at] for at in self._tensors]
        for columns, labels in _explaining(data_files.read_arrays(file, names, self._array_orders), file):
            labels = label if labels is None else labels
            if self._prepare is None:
                yield from _explaining(self._from_columns(columns, labels), file)
                continue
            # A file that is all the data holds a sample in each row, and one among many holds one sample.
            count, skipped = (columns[0].shape[0], 1) if is_alone and columns[0].shape else (1, 0)
            with _naming(str(file)):
                self._limit.expect(count)
            for own in _each_label(labels, count, str(file)):
                with data_files.explained(file):
                    raw = tuple(
                        column.take(math.prod(column.shape[skipped:])).reshape(column.shape[skipped:])
                        for column in columns
                    )
                yield from self._from_tensors(self._prepared_from(file, raw), own, str(file))

    def _prepared_from(self, file: Path, arguments: Sample, *more: Any, advice: str | None = None) -> Sample:
        try:
            return self._prepared(arguments, *more)
        except Exception as error:
            given = ", ".join(map(describe, arguments))
            problem = f"{file}: `prepare` failed on {given} with {type(error).__name__}: {error}"
            # The traceback gives the message its line in the model's file.
            raise DataError(f"{problem}. {advice}" if advice else problem).with_traceback(error.__traceback__) from None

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

    def _from_tensors(self, arguments: Sample, label: Any, place: str, advice: str | None = None) -> Labelled:
        columns: list[Rows] = [TensorRows(leaf) for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]
        with _naming(place, advice):
            yield from self._from_columns(columns, label)

    def _from_columns(self, columns: list[Rows], labels: Any) -> Labelled:
        """Arrays hold the tensors alone; the other arguments are the example's."""
        wanted = [self._leaves[at] for at in self._tensors]
        if len(columns) == len(every := [at for at, leaf in enumerate(self._leaves) if torch.is_tensor(leaf)]):
            columns = [column for at, column in zip(every, columns, strict=True) if at not in self._fed]
        self._limit.expect(count := count_samples(columns, wanted))
        for number, label in enumerate(_each_label(labels, count, "it")):
            tensors = take_sample(columns, wanted)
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


def _called(given: Any) -> Any:
    return given() if callable(given) else given


def _first_header(given: Any) -> tuple[Path, Header] | None:
    """The first file of the data and its header, if that file is a table with one. No sample is used up."""
    given = _called(given)
    if isinstance(given, Streams):
        source = _called(given.source)
        if isinstance(given.source, Iterator):
            given.source, source = itertools.tee(given.source)
        return _first_header(source if _is_path(source) else next(iter(source), None))
    if not _is_path(given):
        return None
    file, _ = files_in(Path(given), lambda _: None)[0]
    if file.suffix.lower() != tables.SUFFIX:
        return None
    with data_files.explained(file):
        return (file, header) if (header := tables.read_table(file).header) else None


def _takes_two(function: Callable[..., Any] | None) -> bool:
    parameters = parameters_of(function).values()
    required = [parameter.kind for parameter in parameters if parameter.default is parameter.empty]
    return required.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) == 2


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
    if last := next(stream, None):
        for item in stream:
            yield last
            last = item
        yield last[0], last[1] if label is None else label


def _explaining(items: Iterator[Any], file: Path) -> Iterator[Any]:
    with data_files.explained(file):
        yield from items


@contextlib.contextmanager
def _naming(place: str, shape_advice: str | None = None) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        raise DataError(f"{place}: {error.problem}. {shape_advice or error.advice}") from None
    except DataError as error:
        raise DataError(f"{place}: {error}") from None
