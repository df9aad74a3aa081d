"""A model's outputs for every sample, in an .npz. They are written and read in blocks, so that any number fit.

The entry `B_P` holds output P of the samples in block B, stacked. Block 0 is the case's example alone.
"""

import functools
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from toolchain.checks.arrays import as_arrays
from toolchain.checks.distance import Pairs

Block = list[np.ndarray]
# These count values and not bytes, so that two versions of a model have the same blocks whatever their types.
_MOST_VALUES_IN_A_BLOCK = 1 << 18
_MOST_SAMPLES_IN_A_BLOCK = 256


class OutputsWriter:
    """A file that was left by an error is removed, since it would read as the outputs of fewer samples."""

    def __init__(self, file: Path | BinaryIO) -> None:
        self._file = file
        self._zip = zipfile.ZipFile(file, "w")
        self._pending: list[list[np.ndarray]] = []
        self._blocks = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._zip:
            self._write_block()
        if error and isinstance(self._file, Path):
            self._file.unlink()

    def append(self, outputs: Iterable[Any]) -> None:
        arrays = as_arrays(outputs)
        if self._pending and [array.shape for array in arrays] != [array.shape for array in self._pending[0]]:
            self._write_block()
        self._pending.append(arrays)
        count, values = len(self._pending), sum(array.size for array in arrays)
        if self._blocks == 0 or count == _MOST_SAMPLES_IN_A_BLOCK or count * values >= _MOST_VALUES_IN_A_BLOCK:
            self._write_block()

    def _write_block(self) -> None:
        for position, arrays in enumerate(zip(*self._pending, strict=True)):
            with self._zip.open(f"{self._blocks}_{position}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.stack(arrays))
        self._blocks += bool(self._pending)
        self._pending = []


def save_outputs(file: Path | BinaryIO, samples: Iterable[Iterable[Any]]) -> None:
    with OutputsWriter(file) as writer:
        for outputs in samples:
            writer.append(outputs)


class Outputs:
    def __init__(self, file: Path | BinaryIO) -> None:
        self._arrays = np.load(file)
        names = [name.partition("_") for name in self._arrays.files]
        self._width = sum(block == "0" for block, _, _ in names)
        self._blocks = len({block for block, _, _ in names})
        self.example: list[np.ndarray] = [self._arrays[f"0_{position}"][0, ...] for position in range(self._width)]

    @property
    def has_held_out(self) -> bool:
        return self._blocks > 1

    @functools.cached_property
    def shapes(self) -> list[list[tuple[int, ...]]]:
        return [[array.shape for array in block] for block in self.all_blocks()]

    def column(self, position: int, *, held_out: bool) -> Iterator[np.ndarray]:
        """The blocks of one output."""
        return (self._arrays[f"{block}_{position}"] for block in (range(1, self._blocks) if held_out else [0]))

    def blocks(self, *, held_out: bool) -> Iterator[Block]:
        return map(list, zip(*(self.column(at, held_out=held_out) for at in range(self._width)), strict=True))

    def all_blocks(self) -> Iterator[Block]:
        yield from self.blocks(held_out=False)
        yield from self.blocks(held_out=True)

    def samples(self) -> Iterator[list[np.ndarray]]:
        """Each sample's outputs, starting with the example's."""
        for block in self.all_blocks():
            yield from ([array[row, ...] for array in block] for row in range(len(block[0])))

    def show_in(self, folder: Path) -> None:
        """Writes the two files that users read."""
        np.savez(folder / "outputs.npz", *self.example)
        if self.has_held_out:
            self.save_held_out(folder / "held_out.npz")

    def save_held_out(self, path: Path) -> None:
        """As `np.savez` would save each output's samples in one stack."""
        with zipfile.ZipFile(path, "w") as archive:
            for position, example in enumerate(self.example):
                shape = (sum(map(len, self.column(position, held_out=True))), *example.shape)
                header = {"descr": np.lib.format.dtype_to_descr(example.dtype), "fortran_order": False, "shape": shape}
                with archive.open(f"arr_{position}.npy", "w", force_zip64=True) as entry:
                    np.lib.format.write_array_header_1_0(entry, header)
                    for block in self.column(position, held_out=True):
                        entry.write(block.tobytes())


def paired(wanted: Outputs, found: Outputs) -> Iterator[tuple[int, bool, Pairs]]:
    """Each output's position, and its blocks in both: first for the example, then for the held-out samples."""

    def pairs(position: int, held_out: bool) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        return zip(wanted.column(position, held_out=held_out), found.column(position, held_out=held_out), strict=True)

    for held_out in (False, True)[: 1 + wanted.has_held_out]:
        for position in range(len(wanted.example)):
            yield position, held_out, functools.partial(pairs, position, held_out)
