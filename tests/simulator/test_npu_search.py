"""The search for workarounds sees faults that its inputs could hide, and cures some that it has never met."""

import numpy as np
import pytest
from npu_layers import Layers
from npu_vela import assert_matches_reference, repaired
from test_npu_vela_faults import (
    U55,
    U85,
    build,
    deep_conv_with_a_large_stride,
    negation_then_padded_16_bit_convolution,
    two_transposes_then_clamp,
)

from toolchain.stages.workarounds import search, table


def later_sums(layers, x, scale):
    """A U55 loses the offset of the slice."""
    graph = layers.graph
    sums = graph.rescale(graph.op("REDUCE_SUM", [layers.widen(x)], 3, shape=(1, 9, 4, 1)), scale, "int8")
    return layers.widen(graph.op("SLICE", [sums, graph.dims(0, 2, 0, 0), graph.dims(1, 7, 4, 1)], shape=(1, 7, 4, 1)))


def test_probes_are_centred_on_the_zero_point_so_that_a_long_sum_does_not_saturate():
    layers = Layers(np.random.default_rng(0), u85=False)
    x = layers.graph.input(layers.rng.normal(30, 25, (1, 9, 4, 256)).clip(-128, 127).astype(np.int8), 30)
    layers.graph.output(later_sums(layers, x, 0.1))
    tosa = layers.graph.serialize()
    assert not search.all_agree(search.make_probes(tosa, search.TosaFile(tosa).blocks))
    with pytest.raises(AssertionError):
        assert_matches_reference(layers.graph, U55)
    assert_matches_reference(layers.graph, U55, workarounds=True)


def test_a_graph_that_gives_every_probe_the_same_answer_gets_the_workarounds_that_match():
    layers = Layers(np.random.default_rng(0), u85=False)
    # Rows of one value each have sums far beyond those of random ones, which all round to zero.
    rows = np.repeat(layers.array((1, 9, 4, 1), "int8"), 1024, axis=3)
    layers.graph.output(later_sums(layers, layers.graph.input(rows, 0), 4e-5))
    with pytest.raises(AssertionError):
        assert_matches_reference(layers.graph, U55)
    assert_matches_reference(layers.graph, U55, workarounds=True)


@pytest.mark.parametrize(
    ("recipe", "options", "cure"),
    [
        (two_transposes_then_clamp, [U55], "operator_kept_apart"),
        (deep_conv_with_a_large_stride, [U85], "without_buffering"),
        (negation_then_padded_16_bit_convolution, [U55, "Shared_Sram", "--optimise=Size"], "without_cascading"),
    ],
)
def test_a_fault_with_no_workaround_of_its_own_is_cured_in_a_small_graph(monkeypatch, recipe, options, cure):
    def general(workarounds):
        return [one for one in workarounds if one not in table.KNOWN]

    monkeypatch.setattr(search, "SUSPECTS", general(table.SUSPECTS))
    monkeypatch.setattr(search, "TIERS", [general(tier) for tier in table.TIERS])
    graph = build(options[0], recipe, faulty=True)
    assert [site.workaround.name for site in repaired(graph.serialize(), *options).sites] == [cure]
    assert_matches_reference(graph, *options, workarounds=True)
