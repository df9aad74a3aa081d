"""The comparisons that tune, sweeps, budgets, baselines and the summary share."""

import json

import msgspec
from support.space import REPOSITORY

from toolchain.spec.params import Limits
from toolchain.spec.result import TOTALS, Cost, Result, totals_of

COST = Cost(0.5, cycles=100, ram_bytes=20, flash_bytes=30)


def test_every_limit_has_a_total():
    assert tuple(TOTALS) == Limits.__struct_fields__


def test_a_budget_is_exceeded_only_by_a_measured_total_above_it():
    assert COST.over(Limits(ram=20, flash=29, cycles=0, temp_pool=0)) == {"flash": (30, 29), "cycles": (100, 0)}
    assert COST.over(Limits()) == {}


def test_a_cost_beats_another_only_if_it_is_worse_in_nothing():
    others = [Cost(cycles=cycles, ram_bytes=ram) for cycles, ram in ((100, 20), (101, 20), (100, 21), (999, 19))]
    assert [COST.beats(other) for other in others] == [False, True, True, False]


def test_only_totals_that_both_have_can_change():
    assert COST.changes_from(Cost(cycles=90, ram_bytes=20, cpu_instructions=5)) == {"cycles": (90, 100)}


def test_the_worst_takes_each_total_by_itself():
    worst = Cost.worst_of([COST, Cost(ram_bytes=50, flash_bytes=1)])
    assert (worst.seconds, worst.cycles, worst.ram_bytes, worst.flash_bytes) == (0.5, 100, 50, 30)


def test_a_stored_result_gets_the_totals_that_stood_beside_its_cost():
    shards = [json.loads(path.read_text()) for path in REPOSITORY.glob("tests/stored/shard-*.json")]
    stored = [result for shard in shards for result in shard["ending"]["run"]["results"] if result["cost"]]
    assert stored and not any("ram_bytes" in result["cost"] for result in stored)
    for result in msgspec.convert(stored, list[Result]):
        assert result.cost.ram_bytes > 0 and totals_of(result.cost) == totals_of(result)
