"""The search for the first bad layer, on graphs whose faults are known."""

import math
import random

import pytest

from toolchain.goals.bisection import bisect
from toolchain.spec.diagnosis import CutComparison, CutPoint
from toolchain.spec.stage_reports import Layer


def search(reads, bad):
    """Returns the layer that is named, and the cuts that were tried in each round."""
    points = {name: CutPoint(Layer(name, "op"), None, given, name == list(reads)[-1]) for name, given in reads.items()}
    rounds = []

    def try_cuts(names):
        rounds.append(names)
        yield []
        return {name: CutComparison(name in bad, "") for name in names}

    goal = bisect(points, try_cuts)
    try:
        while True:
            next(goal)
    except StopIteration as end:
        return end.value and end.value[0], rounds


@pytest.mark.parametrize("faulty", [0, 1, 49, 98, 99])
def test_a_chain_takes_few_rounds_of_two_trials(faulty):
    reads = {str(n): (str(n - 1),) if n else () for n in range(100)}
    found, rounds = search(reads, {str(n) for n in range(faulty, 100)})
    assert found == str(faulty)
    assert len(rounds) <= 1 + math.ceil(math.log(100, 3)) and max(map(len, rounds)) == 2


def test_in_any_graph_it_names_the_faulty_layer():
    draw = random.Random(0)
    for _ in range(500):
        count = draw.randint(1, 20)
        reads = {str(n): tuple(map(str, draw.sample(range(n), min(n, draw.randint(1, 2))))) for n in range(count)}
        bad = {faulty := str(draw.randrange(count))}
        for name, given in reads.items():
            bad |= {name} if bad & set(given) else set()
        assert search(reads, bad)[0] == (faulty if str(count - 1) in bad else None)
