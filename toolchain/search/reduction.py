"""The search of `doit shrink`: it drops ever shorter runs of layers, and then makes each size smaller."""

from collections.abc import Callable

from msgspec.structs import replace

from toolchain.engine.graph.goal import Rounds, together
from toolchain.spec.shrinking import Reduced, Reduction

# It is fixed, and not the number of cores, so that every machine arrives at the same model.
_TRIALS_AT_ONCE = 2
_SMALL_SIZES = (2, 4, 8, 16)

Attempt = Callable[[Reduction], Rounds[Reduced]]
"""Builds a reduction. What it returns has no layers unless the reduction still fails."""


def smallest(best: Reduction, reduced: Reduced, attempt: Attempt) -> Rounds[Reduction]:
    length = len(reduced.layers)
    while length := min(length, len(reduced.layers) // 2):
        # The last layers go first, since without them the others keep their values.
        runs = [reduced.layers[max(0, end - length) : end] for end in range(len(reduced.layers), 0, -length)]
        candidates = [replace(best, dropped=tuple(sorted((*best.dropped, *run)))) for run in runs]
        if found := (yield from _first_to_fail(candidates, attempt)):
            best, reduced = found
        else:
            length //= 2
    for size in reversed(reduced.sizes):
        smaller = sorted(new_size for new_size in {*_SMALL_SIZES, size // 2} if 1 < new_size < size)
        candidates = [replace(best, sizes=(*best.sizes, (size, new_size))) for new_size in smaller]
        if found := (yield from _first_to_fail(candidates, attempt)):
            best, _ = found
    return best


def _first_to_fail(candidates: list[Reduction], attempt: Attempt) -> Rounds[tuple[Reduction, Reduced] | None]:
    for start in range(0, len(candidates), _TRIALS_AT_ONCE):
        batch = candidates[start : start + _TRIALS_AT_ONCE]
        for candidate, reduced in zip(batch, (yield from together(map(attempt, batch))), strict=True):
            if reduced.layers:
                return candidate, reduced
    return None
