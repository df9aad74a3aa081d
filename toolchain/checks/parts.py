"""Parts of an output that have a scale of their own, whose loss the figures of the whole can hide.

A confidence from 0 to 1 that shares a tensor with coordinates in pixels is such a part.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from toolchain.checks.distance import Distance, decibels, shown_db

Pairs = Iterable[tuple[np.ndarray, np.ndarray]]

_FEWEST_VALUES = 8
# Indices belong to different parts when no size lies between theirs, and one is this many times the other.
_SIZE_GAP = 8
# One score among many may stay near zero by chance. It then still varies as much as the others do.
_SPREAD_GAP = 4
_FEW_OF_AN_AXIS = 0.1


class _Slices:
    """Running figures for each index of one axis."""

    def __init__(self, length: int) -> None:
        self.count = 0
        # The rows are the reference, the actual output and the error.
        self.lowest, self.highest = np.full((3, length), np.inf), np.full((3, length), -np.inf)
        self.nonzero, self.magnitude, self.error, self.total, self.signal, self.noise = np.zeros((6, length))

    def add(self, wanted: np.ndarray, found: np.ndarray) -> None:
        rows = (wanted, found, np.abs(wanted - found))
        self.count += wanted.shape[1]
        self.lowest = np.minimum(self.lowest, [row.min(1) for row in rows])
        self.highest = np.maximum(self.highest, [row.max(1) for row in rows])
        self.nonzero += np.count_nonzero(wanted, axis=1)
        self.magnitude += np.abs(wanted).sum(1)
        self.error += rows[2].sum(1)
        self.total += wanted.sum(1)
        self.signal += np.square(wanted).sum(1)
        self.noise += np.square(rows[2]).sum(1)

    def collapsed(self) -> np.ndarray:
        is_flat = (self.highest[1] - self.lowest[1] == 0) & (self.highest[2] >= Distance.LEAST_PROBABILITY)
        is_far = (self.nonzero > self.count / 2) & (self.error > self.magnitude / 2)
        return np.flatnonzero(is_flat & is_far & (self.count >= _FEWEST_VALUES))

    def small_parts(self) -> Iterator[np.ndarray]:
        """Gives the indices of each part that is on a smaller scale than the largest part."""
        order = np.argsort(-self.signal, kind="stable")[: np.count_nonzero(self.signal)]
        sizes = self.signal[order]
        largest, *others = np.split(order, np.flatnonzero(sizes[:-1] >= _SIZE_GAP**2 * sizes[1:]) + 1)
        spread = (self.signal - np.square(self.total) / self.count) * (self.highest[0] > self.lowest[0])
        for part in others:
            if (
                len(part) * self.count >= _FEWEST_VALUES
                and spread[part].mean() * _SPREAD_GAP**2 < spread[largest].mean()
            ):
                yield np.sort(part)

    def may_be_lost(self, part: np.ndarray) -> bool:
        """A class that never occurs, or a channel that is nearly dead, may round to nothing without harm."""
        is_slight = self.highest[2, part].max() < Distance.LEAST_PROBABILITY
        is_sparse = self.nonzero[part].mean() <= self.count / 2
        if is_slight and Distance.is_range_of_probabilities(self.lowest[0].min(), self.highest[0].max()):
            return True
        return bool(len(part) < _FEW_OF_AN_AXIS * len(self.signal) and (is_slight or is_sparse))

    def describe(self, part: np.ndarray, axis: int) -> str:
        listed = ", ".join(map(str, part[:6])) + (", ..." if len(part) > 6 else "")
        span = f"{self.lowest[0, part].min():.3g} to {self.highest[0, part].max():.3g}"
        return f"at index {listed} of axis {axis}, where float has {span}"


@np.errstate(all="ignore")
def wrong_part(pairs: Pairs, least_db: float) -> str | None:
    """Each array has its samples along the first axis. The parts lie along any one of the other axes."""
    axes = _slices_by_axis(pairs)
    for (axis, _), slices in axes.items():
        if len(part := slices.collapsed()):
            return f"collapsed to {slices.lowest[1, part[0]]:.3g} {slices.describe(part, axis)}"
    for (axis, _), slices in axes.items():
        for part in slices.small_parts():
            snr_db = decibels(slices.signal[part].sum(), slices.noise[part].sum())
            if snr_db < least_db and not slices.may_be_lost(part):
                return f"{snr_db:.1f} dB, below {least_db:g} dB, {slices.describe(part, axis)}"
    return None


@np.errstate(all="ignore")
def worst_parts(pairs: Pairs, count: int) -> tuple[tuple[str, float], ...]:
    """An index with only a few values would come first by chance."""
    figures = [
        (slices.describe(np.array([at]), axis), shown_db(decibels(float(slices.signal[at]), float(slices.noise[at]))))
        for (axis, _), slices in _slices_by_axis(pairs).items()
        for at in np.argsort(slices.signal / slices.noise, kind="stable")[: count * (slices.count >= _FEWEST_VALUES)]
        if slices.noise[at]
    ]
    return tuple(sorted(figures, key=lambda figure: figure[1])[:count])


def _slices_by_axis(pairs: Pairs) -> dict[tuple[int, int], _Slices]:
    axes: dict[tuple[int, int], _Slices] = {}
    for wanted, found in pairs:
        if wanted.dtype.kind != "f" or not wanted.size:
            continue
        # Values that are not finite are judged with the whole output, and would drown every sum here.
        is_finite = np.isfinite(wanted) & np.isfinite(found)
        finite = [np.where(is_finite, array, 0).astype(np.float64) for array in (wanted, found)]
        for axis, length in enumerate(wanted.shape[1:]):
            if length > 1:
                rows = (np.moveaxis(array, axis + 1, 0).reshape(length, -1) for array in finite)
                axes.setdefault((axis, length), _Slices(length)).add(*rows)
    return axes
