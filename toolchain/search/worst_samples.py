"""The samples on which two versions of a model differ most, with the calls that lead up to each."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs
from toolchain.data.calls import Call
from toolchain.data.samples import read_samples


def worst_samples(wanted: Outputs, found: Outputs) -> tuple[list[int], float]:
    """The one with the least dB, and the one with the largest error if that is another. Also gives those dB."""
    figures = []
    for sample in zip(wanted.samples(), found.samples(), strict=True):
        pairs = list(zip(*sample, strict=False))
        if any(reference.shape != actual.shape for reference, actual in pairs):
            return [0], -math.inf
        distances = [Distance.between(*pair, None) for pair in pairs]
        figures.append((min(output.snr_db for output in distances), -max(output.max_error for output in distances)))
    columns = list(zip(*figures, strict=True))
    return list(dict.fromkeys(column.index(min(column)) for column in columns)), min(columns[0])


def calls_up_to(path: Path, sample: int) -> Iterator[Call]:
    """The sample's call comes last, after the earlier calls of its stream."""
    starts = [number for number, call in enumerate(islice(read_samples(path), sample + 1)) if not call.continues]
    return islice(read_samples(path), starts[-1], sample + 1)
