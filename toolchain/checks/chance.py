"""How many bad samples a set may hold. A small set needs more room, since chance moves its shares further."""

import math


def is_too_many(count: int, total: int, share: float) -> bool:
    """Whether `count` of `total` is more than two standard deviations above what `share` would give."""
    expected = share * total
    return count > expected + 2 * math.sqrt(expected)
