"""The error over time. A model with state can drift so late that a figure for its whole stream would still pass."""

import math
from collections.abc import Iterator

import numpy as np

from toolchain.checks.evidence import Evidence
from toolchain.checks.outputs import paired
from toolchain.spec.result import StreamErrors

_MOST_WINDOWS = 20
_LEAST_CALLS_IN_A_WINDOW = 16
_MOST_DB = 120.0


def errors_over_time(evidence: Evidence, reference: str, actual: str, least_db: float) -> Iterator[StreamErrors]:
    """Each is measured against the mean signal of all streams, so that a silence does not count as a failure."""
    if not evidence.exported.stream_lengths:
        return
    outputs = [pairs for _, held_out, pairs in paired(*evidence.matching(reference, actual)) if held_out]
    noise = np.stack([np.concatenate([_noise(*pair) for pair in pairs()]) for pairs in outputs], axis=1)
    signal = np.array([sum(_energy(wanted) for wanted, _ in pairs()) for pairs in outputs]) / len(noise)
    shares, limit = noise / np.maximum(signal, 1e-30), 10 ** (-least_db / 10)
    for stream in np.split(shares, np.cumsum(evidence.exported.stream_lengths)[:-1]):
        window = max(_LEAST_CALLS_IN_A_WINDOW, math.ceil(len(stream) / _MOST_WINDOWS))
        # The last window reaches back, so that it is as long as the others.
        starts = [max(0, min(start, len(stream) - window)) for start in range(0, len(stream), window)]
        means = [float(stream[start : start + window].mean(0).max()) for start in starts]
        first = next((start for start, mean in zip(starts, means, strict=True) if mean > limit), None)
        call = None if first is None else first + int((stream[first:].max(1) > limit).argmax())
        decibels = [round(max(-_MOST_DB, min(_MOST_DB, -10 * math.log10(mean or 1e-30))), 1) for mean in means]
        yield StreamErrors(len(stream), window, decibels, call)


def drift(evidence: Evidence, reference: str, actual: str, least_db: float) -> Iterator[str]:
    streams = list(errors_over_time(evidence, reference, actual, least_db))
    failing = [(number, one) for number, one in enumerate(streams) if one.fails_from_call is not None]
    for number, stream in failing[:1]:
        which = "the held-out stream" if len(streams) == 1 else f"held-out stream {number}"
        more = f", and {len(failing) - 1} more streams fail too" * (len(failing) > 1)
        falls = f"falls below {least_db:g} dB from call {stream.fails_from_call} of {which}"
        yield f"the {actual} model {falls}, down to {min(stream.snr_db):g} dB{more}"


def _energy(array: np.ndarray) -> float:
    return float(np.square(np.abs(array[np.isfinite(array)].astype(np.complex128))).sum())


@np.errstate(all="ignore")
def _noise(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """One figure for each call."""
    differs = (wanted != found) & ((wanted == wanted) | (found == found))
    error = np.where(differs, np.abs(wanted.astype(np.complex128) - found), 0).reshape(len(wanted), -1)
    return np.where(np.isfinite(error).all(1), np.square(error).sum(1), math.inf)
