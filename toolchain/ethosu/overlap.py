"""Whether spans share a byte. Two slices of one tensor interleave, so their bounds alone cannot tell."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .errors import OverLimit
from .memory import Integers, Span, place_name
from .payload import MAX_REGION_BYTES

_MOST_RUNS = 1 << 24


def bounds_meet(first: Span, second: Span) -> bool:
    if first.region != second.region or 0 in first.shape or 0 in second.shape:
        return False
    (start, end), (other_start, other_end) = first.bounds(), second.bounds()
    return start < other_end and other_start < end


def shared_place(some: Sequence[Span], others: Sequence[Span]) -> str | None:
    """The name of a byte that lies in both, if there is one."""
    for first in some:
        for second in others:
            if bounds_meet(first, second) and (address := _shared_address(first, second)) is not None:
                return place_name(first.region, address)
    return None


class Marks:
    """A flag for each byte of some spans of one region, for when many parts of them must be compared."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._start = min(span.bounds()[0] for span in spans)
        size = max(span.bounds()[1] for span in spans) - self._start
        if size > MAX_REGION_BYTES:
            raise OverLimit(f"reaches across {size} bytes")
        self._flags = np.zeros(size, bool)

    def of(self, span: Span) -> NDArray[np.bool_]:
        """A view of the flags of a span that lies among them."""
        shape, strides = (*span.shape, span.dtype.itemsize), (*span.strides, 1)
        return np.ndarray(shape, bool, self._flags, span.address - self._start, strides)


def _shared_address(first: Span, second: Span) -> int | None:
    (starts, length), (other_starts, other_length) = _runs(first), _runs(second)
    # For each run, the first of the other's that ends after it begins is the only one to try.
    following = np.searchsorted(other_starts, starts - other_length, side="right")
    nearest = other_starts[np.minimum(following, len(other_starts) - 1)]
    meets = (nearest < starts + length) & (starts < nearest + other_length)
    return int(np.maximum(starts, nearest)[meets.argmax()]) if meets.any() else None


def _runs(span: Span) -> tuple[Integers, int]:
    """The sorted addresses at which the span's runs of adjacent bytes begin, and the length that all of them have."""
    starts, length = np.array([span.bounds()[0]]), span.dtype.itemsize
    for stride, count in sorted(zip(map(abs, span.strides), span.shape, strict=True)):
        if stride <= length:
            length += (count - 1) * stride
        elif count * len(starts) > _MOST_RUNS:
            raise OverLimit(f"touches more than {_MOST_RUNS} separate runs of bytes")
        else:
            starts = np.add.outer(np.arange(count) * stride, starts).ravel()
    return np.sort(starts, kind="stable"), length
