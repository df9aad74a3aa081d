"""Samples from .npy, .npz and .pt files, or a folder of them, one at a time and without unpickling anything."""

import contextlib
import math
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import natsort
import numpy as np
import torch

from toolchain.spec.errors import DataError

LABELS = "labels"
_SUFFIXES = (".npy", ".npz", ".pt")
_MOST_NAMED = 5

Tensors = list[torch.Tensor]


def data_files(path: Path) -> list[Path]:
    if path.is_dir():
        files = [file for file in _entries(path) if _is_data(file)]
        if not files:
            hint = "; its subfolders are not read" if any(map(Path.is_dir, _entries(path))) else ""
            raise DataError(f"{path} holds no .npy, .npz or .pt file{hint}")
        return files
    if not path.exists():
        raise DataError(f"there is no file or folder {path}; paths start at the workspace")
    if path.suffix.lower() not in _SUFFIXES:
        raise DataError(f"{path} is not a .npy, .npz or .pt file")
    return [path]


def skipped_in(folder: Path) -> str | None:
    """A warning of what a folder holds that may have been meant as data, and is not read."""
    entries = _entries(folder) if folder.is_dir() else []
    skipped = [entry.name + "/" * entry.is_dir() for entry in entries if not _is_data(entry) and not _is_note(entry)]
    if not skipped:
        return None
    names = ", ".join(skipped[:_MOST_NAMED]) + (
        f" and {len(skipped) - _MOST_NAMED} more" * (len(skipped) > _MOST_NAMED)
    )
    return f"{folder} also holds {names}; only its own .npy, .npz and .pt files are read, and no subfolder"


def _entries(folder: Path) -> list[Path]:
    """In the order that people count in, 2 before 10, since labels that are given apart are matched by position."""
    visible = sorted(entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name != "__pycache__")
    return natsort.natsorted(visible, key=lambda entry: entry.stem)


def _is_data(entry: Path) -> bool:
    return entry.suffix.lower() in _SUFFIXES and not entry.is_dir()


def _is_note(entry: Path) -> bool:
    return entry.name.lower().startswith(("readme", "license", "licence")) and not entry.is_dir()


def read_samples(file: Path, wanted: Tensors) -> Iterator[Tensors]:
    """A file holds one sample, or many along a first axis, which may take the place of a batch of 1."""
    with _explained(file), contextlib.ExitStack() as stack:
        if file.suffix.lower() == ".pt":
            for tensors in _pt_samples(file):
                yield from _side_by_side([_TensorRows(tensor) for tensor in tensors], wanted)
        elif file.suffix.lower() == ".npy":
            yield from _side_by_side([_ArrayRows(stack.enter_context(file.open("rb")))], wanted)
        else:
            archive = stack.enter_context(zipfile.ZipFile(file))
            names = [name for name in archive.namelist() if name != f"{LABELS}.npy"]
            yield from _side_by_side([_ArrayRows(stack.enter_context(archive.open(name))) for name in names], wanted)


def read_labels(file: Path, *, only_if_named: bool) -> np.ndarray | None:
    """`only_if_named` is for a file of samples, where an .npz may hold their labels too."""
    with _explained(file):
        if file.suffix.lower() == ".npz":
            with np.load(file) as arrays:
                if LABELS in arrays or not only_if_named:
                    return np.asarray(arrays[LABELS if LABELS in arrays else arrays.files[0]])
        elif not only_if_named:
            return np.asarray(np.load(file) if file.suffix.lower() == ".npy" else torch.load(file, weights_only=True))
    return None


@contextlib.contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{file}: {error}") from None
    except pickle.UnpicklingError as error:
        raise DataError(f"{file}: it holds pickled objects, which could run code; save plain tensors") from error
    except (ValueError, EOFError, RuntimeError, TypeError, zipfile.BadZipFile) as error:
        raise DataError(f"{file}: cannot be read as {file.suffix}: {str(error).partition('.')[0]}") from error


def _pt_samples(file: Path) -> list[Tensors]:
    loaded = torch.load(file, weights_only=True, mmap=zipfile.is_zipfile(file), map_location="cpu")
    items = loaded if isinstance(loaded, list) else [loaded]
    samples = [list(item) if isinstance(item, tuple | list) else [item] for item in items]
    if not all(isinstance(tensor, torch.Tensor) for sample in samples for tensor in sample):
        raise DataError("it must hold a tensor, a tuple with a tensor for each input, or a list of those")
    return samples


class _TensorRows:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.shape = tuple(tensor.shape)
        self._flat = tensor.detach().reshape(-1)

    def take(self, count: int) -> torch.Tensor:
        taken, self._flat = self._flat[:count], self._flat[count:]
        return taken.clone()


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
        self._whole = None
        if by_columns:  # Its rows are scattered through the file.
            reversed_axes = self.take(math.prod(self.shape)).reshape(self.shape[::-1])
            self._whole = _TensorRows(reversed_axes.permute(*reversed(range(len(self.shape)))))

    def take(self, count: int) -> torch.Tensor:
        if self._whole:
            return self._whole.take(count)
        data = self._stream.read(count * self._dtype.itemsize)
        if len(data) != count * self._dtype.itemsize:
            raise DataError("it is cut short")
        return torch.from_numpy(np.frombuffer(data, self._dtype).astype(self._dtype.newbyteorder("=")))


def _side_by_side(columns: list[Any], wanted: Tensors) -> Iterator[Tensors]:
    if len(columns) != len(wanted):
        raise DataError(f"it holds {len(columns)} arrays, but the model takes {len(wanted)} tensors")
    counts = [_count(column.shape, tuple(like.shape)) for column, like in zip(columns, wanted, strict=True)]
    if len(set(counts)) > 1:
        raise DataError(f"its arrays hold different numbers of samples: {counts}")
    for _ in range(counts[0]):
        yield [column.take(like.numel()).reshape(like.shape) for column, like in zip(columns, wanted, strict=True)]


def _count(found: tuple[int, ...], wanted: tuple[int, ...]) -> int:
    for one in (wanted, *([wanted[1:]] if wanted[:1] == (1,) else [])):
        if found == one:
            return 1
        if found and found[1:] == one:
            return found[0]
    raise DataError(f"sample 0 cannot have the shape {list(wanted)}: the file's array is {list(found)}")
