"""The error over time. A model with state can drift so late that a figure for its whole stream would still pass."""

import math
from collections.abc import Iterator

import numpy as np

from toolchain.checks.distance import Distance, shown_db
from toolchain.checks.evidence import Evidence
from toolchain.checks.outputs import paired
from toolchain.spec.result import StreamErrors

_MOST_WINDOWS = 20
_LEAST_CALLS_IN_A_WINDOW = 16


def errors_over_time(evidence: Evidence, name: str) -> Iterator[StreamErrors]:
    """Errors are measured against the mean signal of all streams, so that a silence does not count as a failure."""
    if not evidence.exported.stream_lengths:
        return
    distances = [
        Distance(pairs, None)
        for position, held_out, pairs in paired(*evidence.matching("float", evidence.versions[name]))
        if held_out and position not in evidence.exported.index_outputs
    ]
    if not distances:
        return
    shares = np.stack([output.sample_noise / max(output.sample_signal.mean(), 1e-30) for output in distances], axis=1)
    limit = 10 ** (-evidence.expect.least_snr_db / 10)
    for stream in np.split(shares, np.cumsum(evidence.exported.stream_lengths)[:-1]):
        window = max(_LEAST_CALLS_IN_A_WINDOW, math.ceil(len(stream) / _MOST_WINDOWS))
        # The last window reaches back, so that it is as long as the others.
        starts = [max(0, min(start, len(stream) - window)) for start in range(0, len(stream), window)]
        means = [float(stream[start : start + window].mean(0).max()) for start in starts]
        first = next((start for start, mean in zip(starts, means, strict=True) if mean > limit), None)
        call = None if first is None else first + int((stream[first:].max(1) > limit).argmax())
        decibels = [shown_db(-10 * math.log10(mean or 1e-30)) for mean in means]
        yield StreamErrors(len(stream), window, decibels, call, evidence.expect.least_snr_db)


def drift(evidence: Evidence, name: str) -> Iterator[str]:
    streams, least_db = list(errors_over_time(evidence, name)), evidence.expect.least_snr_db
    failing = [(number, errors) for number, errors in enumerate(streams) if errors.fails_from_call is not None]
    for number, stream in failing[:1]:
        which = "the held-out stream" if len(streams) == 1 else f"held-out stream {number}"
        more = f", and {len(failing) - 1} more streams fail too" * (len(failing) > 1)
        falls = f"falls below {least_db:g} dB from call {stream.fails_from_call} of {which}"
        yield f"the {name} model {falls}, down to {min(stream.snr_db):g} dB{more}"


def state(evidence: Evidence) -> Iterator[str]:
    """A stream vouches only for the states that it reached."""
    exported = evidence.exported
    problems = list(evidence.quantized.growing_states if evidence.quantized else ())
    if (exported.state_buffers or exported.feedback) and max(exported.stream_lengths, default=0) < 2:
        problems.append("the model has state, but no held-out stream has a second call to check it by")
    if problems:
        yield from (*problems, 'if firmware starts the state afresh that often, say waive={"state": "why"}')
