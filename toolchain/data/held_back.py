"""Samples to judge a model by, for a case that gives none. They are taken out of its calibration data."""

import hashlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import torch

from toolchain.checks.arrays import as_array
from toolchain.data.calls import Call
from toolchain.data.samples import read_samples

_ONE_IN = 5
# Each of them is simulated, which takes seconds for a large network.
_MOST_SAMPLES = 32
_FEWEST_CALLS = 2


def digest(call: Call) -> bytes:
    """Equal samples have equal digests, however their tensors lie in memory."""
    hashed = hashlib.sha256()
    for leaf in call:
        hashed.update(as_array(leaf).tobytes() if torch.is_tensor(leaf) else repr(leaf).encode())
    return hashed.digest()


def _streams(calls: Iterable[Call]) -> list[list[tuple[int, bytes]]]:
    """For each stream, the number and the digest of each of its calls."""
    streams: list[list[tuple[int, bytes]]] = []
    for number, call in enumerate(calls):
        if not call.continues:
            streams.append([])
        streams[-1].append((number, digest(call)))
    return streams


def choose(calibration: Path) -> tuple[set[int], set[int]]:
    """Returns the numbers of the calls to judge by, and of those that calibration must then leave out."""
    # A sample without state is a stream of one call. Its copies leave calibration with it.
    copies: dict[tuple[bytes, ...], list[list[int]]] = {}
    for stream in _streams(read_samples(calibration)):
        numbers, digests = zip(*stream, strict=True)
        copies.setdefault(digests, []).append(list(numbers))
    distinct = list(copies.values())
    if len(distinct) > 1:
        count = min(-(-len(distinct) // _ONE_IN), _MOST_SAMPLES)
        # They are spread out, since data is often sorted by class.
        chosen = [distinct[(2 * place + 1) * len(distinct) // (2 * count)] for place in range(count)]
        judged = {number for group in chosen for number in group[0]}
        return judged, {number for group in chosen for stream in group for number in stream}
    length = len(distinct[0][0])
    if length < 2 * _FEWEST_CALLS:
        return set(), set()
    ends = [stream[-max(_FEWEST_CALLS, length // _ONE_IN) :] for stream in distinct[0]]
    return set(ends[0]), set(itertools.chain(*ends))


def picked(path: Path, numbers: Collection[int], *, wanted: bool) -> Iterator[Call]:
    """Gives the calls with those numbers, or else all others. A call whose forerunner is missing starts a stream."""
    last = None
    for number, call in enumerate(read_samples(path)):
        if (number in numbers) == wanted:
            yield Call(call, call.continues and last == number - 1, call.feedback)
            last = number


def count_unseen(held_out: Iterable[Call], calibration: Iterable[Call]) -> int:
    """Counts the held-out samples that calibration lacks. It is 0 if the others, which flatter a model, are more."""
    seen, streams = set(map(digest, calibration)), _streams(held_out)
    # Streams that differ may still share their silent frames.
    unseen = sum(len(stream) for stream in streams if any(hashed not in seen for _, hashed in stream))
    return unseen if 2 * unseen >= sum(map(len, streams)) else 0
