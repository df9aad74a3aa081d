"""A logarithmic axis for a plot. NPUs differ by factors, which a linear one would squeeze into a corner."""

import math
from collections.abc import Iterable

_MARGIN = 1.15
_MOST_TICKS = 9
_STEPS = ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,))


class Axis:
    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        """Spreads the values, which are positive, between two coordinates."""
        ordered = sorted(values) or [1.0]
        self._low, self._high = ordered[0] / _MARGIN, ordered[-1] * _MARGIN
        self._start, self._end = start, end

    def at(self, value: float) -> float:
        share = math.log(value / self._low) / math.log(self._high / self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def holds(self, value: float | None) -> bool:
        return value is not None and self._low <= value <= self._high

    @property
    def ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self._low)), math.ceil(math.log10(self._high)) + 1)
        choices = [[step * 10**power for power in powers for step in steps] for steps in _STEPS]
        inside = [list(filter(self.holds, ticks)) for ticks in choices]
        return next((ticks for ticks in inside if len(ticks) <= _MOST_TICKS), inside[-1])
