"""Samples whose answer is wrong, which one figure for a whole set hides behind the loud ones that are right."""

from collections.abc import Sequence

import numpy as np

from toolchain.checks.chance import is_too_many
from toolchain.checks.distance import Distance, decibels

# A single sample may be this much worse than its set. At the usual 20 dB, its error is then half its size.
_MARGIN_DB = 14.0
# A few values can lie near zero by chance, and close probabilities trade places. Either is wrong only when it is gone.
_GONE_DB = 1.0
_FEWEST_VALUES = 8
_RARE = 0.05


def wrong_samples(distance: Distance, least_db: float, stream_lengths: Sequence[int] = ()) -> str | None:
    return wrong_ordinary_sample(distance, least_db) or _wrong_quiet_samples(distance, least_db, stream_lengths)


def wrong_ordinary_sample(distance: Distance, least_db: float) -> str | None:
    """Finds a sample whose error is large beside its own answer, and also beside the usual answer."""
    signal, noise = distance.sample_signal, distance.sample_noise
    is_wrong = noise > signal * _most_noise(distance, least_db)
    is_wrong &= noise > signal.mean() * 10 ** ((_MARGIN_DB - least_db) / 10)
    return _named(is_wrong, signal, noise, "sample") if is_wrong.any() else None


def _wrong_quiet_samples(distance: Distance, least_db: float, stream_lengths: Sequence[int]) -> str | None:
    """A rare silence may round to nothing, and so may the pauses within a stream."""
    signal, noise, unit = distance.sample_signal, distance.sample_noise, "sample"
    is_wrong = np.ones(len(signal), bool)
    if distance.holds_probabilities:  # A probability of 0.001 that becomes 0 is the same answer.
        is_wrong = distance.sample_max_error >= distance.LEAST_PROBABILITY
    if stream_lengths:
        starts, unit = np.cumsum([0, *stream_lengths[:-1]]), "stream"
        signal, noise = np.add.reduceat(signal, starts), np.add.reduceat(noise, starts)
        is_wrong = np.logical_or.reduceat(is_wrong, starts)
    is_wrong &= (signal > 0) & (noise > signal * _most_noise(distance, least_db))
    # The first is forgiven, so that one silence in a small set counts as rare.
    if not is_too_many(int(is_wrong.sum()) - 1, len(signal), _RARE):
        return None
    return f"{_named(is_wrong, signal, noise, unit)}; these are far quieter than the others"


def _most_noise(distance: Distance, least_db: float) -> float:
    floor_db = least_db - _MARGIN_DB
    if distance.holds_probabilities or distance.size < _FEWEST_VALUES * len(distance.sample_signal):
        floor_db = min(floor_db, _GONE_DB)
    return float(10 ** (-floor_db / 10))


def _named(is_wrong: np.ndarray, signal: np.ndarray, noise: np.ndarray, unit: str) -> str:
    worst = min(np.flatnonzero(is_wrong), key=lambda number: decibels(signal[number], noise[number]))
    figure = f"{unit} {worst} has {decibels(signal[worst], noise[worst]):.1f} dB"
    return f"wrong answers for {is_wrong.sum()} of the {len(signal)} {unit}s: {figure}"
