"""Arrays from .npy, .npz and .pt files, read a little at a time and without unpickling anything."""

import contextlib
import math
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from toolchain.data.fitting import Rows, TensorRows, Tensors
from toolchain.data.limits import MOST_BYTES_AT_ONCE, check_bytes
from toolchain.data.tables import read_label_lines
from toolchain.spec.errors import DataError

SUFFIXES = (".npy", ".npz", ".pt")
_LABELS = "labels"
# These name the labels only where there is one array more than the model takes.
_MAYBE_LABELS = ("y", "label", "target", "targets")

Orders = dict[frozenset[str], tuple[Path, list[str]]]
"""For each set of arrays that was taken in order, the first .npz that had it, and their order there."""


def read_arrays(file: Path, names: Sequence[str], orders: Orders) -> Iterator[tuple[list[Rows], Any]]:
    """Yields an array for each input, and any labels. `names` are those of the model's tensor inputs."""
    if file.suffix.lower() == ".pt":
        for tensors in _pt_samples(file):
            labels = tensors.pop() if len(tensors) == len(names) + 1 and not tensors[-1].is_floating_point() else None
            yield [TensorRows(tensor) for tensor in tensors], labels
    elif file.suffix.lower() == ".npy":
        with file.open("rb") as stream:
            yield [_ArrayRows(stream)], None
    else:
        with contextlib.ExitStack() as stack:
            archive = stack.enter_context(zipfile.ZipFile(file))
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            spare = (key for key in keys if key.lower() in _MAYBE_LABELS and len(keys) == len(names) + 1)
            label = _LABELS if _LABELS in keys else next((key for key in spare if key not in names), None)
            keys = [key for key in keys if key != label]
            ordered = _as_inputs(file, keys, names, orders)
            labels = label and _whole_array(archive, label)
            yield [_ArrayRows(stack.enter_context(archive.open(f"{key}.npy"))) for key in ordered], labels


def read_labels(file: Path) -> Any:
    """For a file that holds nothing else. One that holds no array has a label in each line."""
    if file.suffix.lower() == ".npz":
        with zipfile.ZipFile(file) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            known = [key for key in (_LABELS, *_MAYBE_LABELS) if key in keys] + keys
            return _whole_array(archive, known[0]) if known else []
    if file.suffix.lower() in SUFFIXES:
        check_bytes(file.stat().st_size, MOST_BYTES_AT_ONCE, "give fewer labels")
        return np.load(file) if file.suffix.lower() == ".npy" else torch.load(file, weights_only=True)
    return read_label_lines(file)


@contextlib.contextmanager
def explained(file: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{file}: {error}") from None
    except pickle.UnpicklingError as error:
        raise DataError(f"{file}: it holds pickled objects, which could run code; save plain tensors") from error
    except OSError as error:
        raise DataError(f"{file}: {error.strerror or error}") from error
    except (ValueError, EOFError, RuntimeError, TypeError, zipfile.BadZipFile) as error:
        raise DataError(f"{file}: cannot be read as {file.suffix}: {str(error).partition('.')[0]}") from error


def _as_inputs(file: Path, keys: list[str], names: Sequence[str], orders: Orders) -> Sequence[str]:
    if sorted(keys) == sorted(names):
        return names
    by_name = {key.lower(): key for key in keys}
    if len(by_name) == len(keys) and sorted(by_name) == sorted(name.lower() for name in names):
        return [by_name[name.lower()] for name in names]
    first, order = orders.setdefault(frozenset(keys), (file, keys))
    if keys != order:
        found = f"its arrays are {', '.join(keys)}, but those of {first} are {', '.join(order)}"
        raise DataError(f"{found}; save them in one order, or name them as the model's inputs")
    return keys


def _whole_array(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    check_bytes(archive.getinfo(f"{key}.npy").file_size, MOST_BYTES_AT_ONCE, "give fewer labels")
    with archive.open(f"{key}.npy") as stream:
        return np.asarray(np.load(stream))


def _pt_samples(file: Path) -> list[Tensors]:
    if not (can_be_mapped := zipfile.is_zipfile(file)):
        check_bytes(file.stat().st_size, MOST_BYTES_AT_ONCE, "save it in torch's present format")
    loaded = torch.load(file, weights_only=True, mmap=can_be_mapped, map_location="cpu")
    items = loaded if isinstance(loaded, list) else [loaded]
    samples = [list(item) if isinstance(item, tuple | list) else [item] for item in items]
    if not all(isinstance(tensor, torch.Tensor) for sample in samples for tensor in sample):
        raise DataError("it must hold a tensor, a tuple with a tensor for each input, or a list of those")
    return samples


class _ArrayRows:
    """Reads an .npy from a stream; np.load would read it whole, and cannot map one that lies in an .npz."""

    def __init__(self, stream: IO[bytes]) -> None:
        formats = np.lib.format
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(stream)[0] == 1 else formats.read_array_header_2_0
        )
        self.shape, by_columns, self._dtype = read_header(stream)
        if self._dtype.hasobject:
            raise pickle.UnpicklingError
        self._stream = stream
        self._whole: TensorRows | None = None
        if by_columns:  # Its rows are scattered through the file.
            reversed_axes = self.take(math.prod(self.shape)).reshape(self.shape[::-1])
            self._whole = TensorRows(reversed_axes.permute(*reversed(range(len(self.shape)))))

    def take(self, count: int) -> torch.Tensor:
        if self._whole:
            return self._whole.take(count)
        advice = "it must be read at once, as one sample or in Fortran order, so split it"
        check_bytes(count * self._dtype.itemsize, MOST_BYTES_AT_ONCE, advice)
        data = self._stream.read(count * self._dtype.itemsize)
        if len(data) != count * self._dtype.itemsize:
            raise DataError("it is cut short")
        return torch.from_numpy(np.frombuffer(data, self._dtype).astype(self._dtype.newbyteorder("=")))
