"""A part of an output that quantization has flattened, which the figures of the whole can hide."""

from collections.abc import Iterable

import numpy as np

_FEWEST_VALUES = 8
# A class's probability or a nearly dead channel may round to nothing without harm; a score of 0.05 may not.
_SMALLEST_LOSS = 0.05


class _Slices:
    """Running figures for each index of one axis."""

    def __init__(self, length: int) -> None:
        self.count = 0
        # The rows are the reference, the actual output and the error.
        self.lowest, self.highest = np.full((3, length), np.inf), np.full((3, length), -np.inf)
        self.nonzero, self.magnitude, self.error = np.zeros((3, length))

    def add(self, wanted: np.ndarray, found: np.ndarray) -> None:
        rows = (wanted, found, np.abs(wanted - found))
        self.count += wanted.shape[1]
        self.lowest = np.minimum(self.lowest, [one.min(1) for one in rows])
        self.highest = np.maximum(self.highest, [one.max(1) for one in rows])
        self.nonzero += np.count_nonzero(wanted, axis=1)
        self.magnitude += np.abs(wanted).sum(1)
        self.error += rows[2].sum(1)

    def lost(self) -> np.ndarray:
        is_flat = (self.highest[1] - self.lowest[1] == 0) & (self.highest[2] >= _SMALLEST_LOSS)
        is_far = (self.nonzero > self.count / 2) & (self.error > self.magnitude / 2)
        return np.flatnonzero(is_flat & is_far & (self.count >= _FEWEST_VALUES))


@np.errstate(all="ignore")
def collapsed_part(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> str | None:
    """Each array has its samples along the first axis. Looks at each index of each other axis."""
    axes: dict[tuple[int, int], _Slices] = {}
    for pair in pairs:
        for axis, length in enumerate(pair[0].shape[1:] if pair[0].dtype.kind == "f" and pair[0].size else ()):
            if length > 1:
                rows = (np.moveaxis(one, axis + 1, 0).reshape(length, -1) for one in pair)
                axes.setdefault((axis, length), _Slices(length)).add(*rows)
    for (axis, _), slices in axes.items():
        if len(indices := slices.lost()):
            listed = ", ".join(map(str, indices[:6])) + (", ..." if len(indices) > 6 else "")
            span = f"{slices.lowest[0, indices].min():.3g} to {slices.highest[0, indices].max():.3g}"
            value = slices.lowest[1, indices[0]]
            return f"collapsed to {value:.3g} at index {listed} of axis {axis}, where float has {span}"
    return None
