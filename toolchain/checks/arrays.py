"""A model's outputs for every sample, as an .npz that NumPy alone can read. Sample 0 is the case's example."""

import gc
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Outputs = list[list[np.ndarray]]
NO_LABEL = -1
_BETWEEN_COLLECTIONS = 256


def collecting_garbage(items: Iterable[Any]) -> Iterator[Any]:
    """Reading or writing a sample leaves reference cycles, and a worker would let a million objects pile up."""
    for count, item in enumerate(items, 1):
        yield item
        if count % _BETWEEN_COLLECTIONS == 0:
            gc.collect(1)


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach()
        if value.is_floating_point() and value.itemsize < 4:  # NumPy lacks most of these; float32 holds them exactly.
            value = value.float()
        value = value.contiguous().numpy()
    return np.asarray(value)


def as_arrays(outputs: Iterable[Any]) -> list[np.ndarray]:
    return [as_array(value) for value in outputs if value is not None]


def save_outputs(path: Path, samples: Iterable[Iterable[Any]]) -> None:
    arrays = {
        f"{sample}_{position}": array
        for sample, outputs in enumerate(samples)
        for position, array in enumerate(as_arrays(outputs))
    }
    with path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def top_classes(samples: Outputs) -> np.ndarray:
    """The first output holds the scores: one vector, or a batch of them."""
    return np.concatenate([np.atleast_2d(outputs[0]).argmax(axis=1).ravel() for outputs in samples])


def load_outputs(path: Path) -> Outputs:
    samples: dict[str, list[np.ndarray]] = {}
    with np.load(path) as arrays:
        for name in collecting_garbage(arrays.files):
            samples.setdefault(name.partition("_")[0], []).append(arrays[name])
    return list(samples.values())
