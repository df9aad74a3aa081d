"""How far an output lies from its reference. NaN and infinity count as equal only to themselves."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from toolchain.spec.expect import Blame
from toolchain.spec.result import Comparison
from toolchain.spec.stage_reports import Grid

Pairs = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Gives the parts of a reference, each with the same part of the actual output, anew at each call."""


def decibels(signal: float, noise: float) -> float:
    """The signal-to-noise ratio of two energies."""
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf


def shown_db(figure: float) -> float:
    """Beyond 120 dB lies only float32's own rounding, and an exact value would have no place on a chart."""
    return round(max(-120.0, min(figure, 120.0)), 1)


class _Part:
    def __init__(self, reference: np.ndarray, actual: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            self.equal = ((reference == actual) | ((reference != reference) & (actual != actual))).ravel()
            wide = np.complex128 if "c" in (reference.dtype.kind, actual.dtype.kind) else np.float64
            wanted, found = reference.astype(wide).ravel(), actual.astype(wide).ravel()
            finite = np.isfinite(wanted) & np.isfinite(found)
            self.reference, self.actual = np.where(finite, wanted, 0), np.where(finite, found, 0)
            self.error = np.where(finite | self.equal, np.abs(self.reference - self.actual), np.inf)

    @np.errstate(over="ignore")
    def of_samples(self, count: int) -> np.ndarray:
        """Gives three rows: the energy of each sample, that of its error, and its largest error."""
        signal, error = (
            np.abs(flat).reshape(count, flat.size // max(count, 1)) for flat in (self.reference, self.error)
        )
        return np.stack([np.square(signal).sum(1), np.square(error).sum(1), error.max(1, initial=0)])


class Distance:
    """A distance keeps sums alone, so an output need not fit in memory. Samples lie along each part's first axis."""

    LEAST_PROBABILITY = 0.05
    """A probability that is off by less than this is the same answer."""

    def __init__(self, pairs: Pairs, grid: Grid | None) -> None:
        self.pairs, self.grid = pairs, grid
        self.is_float = False
        self.size = self._unequal = 0
        self.max_error = self._signal = self._noise = self._actual_length = self._product = 0.0
        lowest, highest, of_samples = 0.0, 0.0, [np.zeros((3, 0))]
        for reference, actual in pairs():
            part = _Part(reference, actual)
            lowest, highest = part.reference.real.min(initial=lowest), part.reference.real.max(initial=highest)
            of_samples.append(part.of_samples(len(reference) if reference.ndim else 1))
            self.is_float = reference.dtype.kind in "fc"
            self.size += part.equal.size
            self._unequal += int(np.count_nonzero(~part.equal))
            self.max_error = max(self.max_error, float(part.error.max(initial=0)))
            self._signal = math.hypot(self._signal, np.linalg.norm(part.reference))
            self._noise = math.hypot(self._noise, np.linalg.norm(part.error))
            self._actual_length = math.hypot(self._actual_length, np.linalg.norm(part.actual))
            self._product += float(np.vdot(part.reference, part.actual).real)
        self.holds_probabilities = self.is_range_of_probabilities(lowest, highest)
        self.sample_signal, self.sample_noise, self.sample_max_error = np.concatenate(of_samples, axis=1)

    @staticmethod
    def is_range_of_probabilities(lowest: float, highest: float) -> bool:
        return bool(lowest >= 0 and 0.5 < highest <= 1)

    @classmethod
    def between(cls, reference: np.ndarray, actual: np.ndarray, grid: Grid | None) -> "Distance":
        return cls(lambda: [(reference, actual)], grid)

    @property
    def raw_reference(self) -> np.ndarray:
        """The reference itself, which only a distance of one part has."""
        ((reference, _),) = self.pairs()
        return reference

    @property
    def raw_actual(self) -> np.ndarray:
        ((_, actual),) = self.pairs()
        return actual

    @property
    def max_steps(self) -> float | None:
        return self.max_error / self.grid.scale if self.grid else None

    @property
    def relative_error(self) -> float:
        return self._noise / self._signal if self._signal else (math.inf if self._noise else 0.0)

    @property
    def snr_db(self) -> float:
        return 0.0 - 20 * math.log10(self.relative_error) if self.relative_error else math.inf

    @property
    def cosine(self) -> float:
        if not self._unequal:
            return 1.0
        lengths = self._signal * self._actual_length
        if lengths == 0 or math.isinf(self.max_error):
            return 0.0
        return self._product / lengths

    def outliers(self, atol: float = 0, rtol: float = 0, steps: float = 0) -> int:
        """How many values are further off than the sum of the three allowances."""
        if not (atol or rtol or (steps and self.grid)):
            return self._unequal
        # Dequantized values are float32, so a distance of n steps is never quite n times the scale.
        fixed = atol + ((steps + 0.01) * self.grid.scale if steps and self.grid else 0)
        parts = (_Part(*pair) for pair in self.pairs())
        return sum(int(np.count_nonzero(part.error > fixed + rtol * np.abs(part.reference))) for part in parts)

    def describe(self, outliers: int) -> str:
        steps = f" ({self.max_steps:.0f} steps)" if self.max_steps is not None else ""
        share = f"{outliers} of {self.size} values"
        return f"{share} are off, by up to {self.max_error:.4g}{steps}; {self.snr_db:.1f} dB"

    def worst_samples(self, count: int) -> tuple[tuple[int, float], ...]:
        worst = (int(at) for at in np.argsort(-self.sample_noise, kind="stable")[:count] if self.sample_noise[at])
        return tuple(
            (at, shown_db(decibels(float(self.sample_signal[at]), float(self.sample_noise[at])))) for at in worst
        )

    def as_comparison(self, check: Blame | Literal["overall"], output: int, held_out: bool) -> Comparison:
        figures = (self.snr_db, self.cosine, self.relative_error, self.max_error, self.max_steps)
        # Rounded, because the last digits of a sum depend on the machine's vector width.
        snr_db, cosine, relative, largest, steps = (
            float(f"{figure:.6g}") if figure is not None and math.isfinite(figure) else None for figure in figures
        )
        return Comparison(
            check, output, "held-out" if held_out else "example", snr_db, cosine, relative, largest, steps
        )
