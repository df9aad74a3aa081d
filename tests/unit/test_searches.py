"""The searches of diagnose and tune, on faults and noise that are known."""

import pytest

from toolchain.search.miscompiled_layer import first_bad
from toolchain.search.widening import layers_to_widen
from toolchain.spec.tuning import Measured, Noisy


@pytest.mark.parametrize("faulty", [0, 1, 37, 250, 498, 499])
@pytest.mark.parametrize("context", [0, 3, 100])
def test_the_shortest_bad_part_ends_at_the_fault(faulty, context):
    sizes = {}

    def is_bad(start, stop):
        sizes[start, stop] = stop - start
        return start <= max(0, faulty - context) and faulty < stop

    assert first_bad(500, is_bad, lambda: False) == faulty + 1
    assert context > 3 or sum(sizes.values()) < 2.5 * 500


def test_no_layer_is_named_without_a_bad_part_or_past_the_limit():
    assert first_bad(50, lambda start, stop: False, lambda: False) == 0
    assert first_bad(50, lambda start, stop: True, lambda: True) == 0


def test_the_layers_that_take_away_most_noise_for_their_cost_are_widened():
    noisy = (Noisy(("a", "b"), 0.05), Noisy(("b", "costly"), 0.004), Noisy(("c", "d"), 0.004))
    measured = Measured(12.4, costs={"a": 1, "b": 1, "costly": 100, "c": 1, "d": 1}, noisy=noisy)
    assert layers_to_widen(measured, set(), 60, 20) == {"a", "b"}
    assert layers_to_widen(measured, set(), 60, 23) == {"a", "b", "c", "d"}
