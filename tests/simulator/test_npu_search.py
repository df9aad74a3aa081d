"""The search for workarounds sees faults that its inputs could hide, and cures some that it has never met."""

import importlib.metadata

import numpy as np
import pytest
from npu_layers import Layers
from npu_vela import assert_matches_reference, outcome, repaired
from test_npu_hazards import SMALL_U55, graph_of, one_table_around_a_transpose, sliced_product
from test_npu_vela_faults import (
    U55,
    U85,
    build,
    deep_conv_with_a_large_stride,
    negation_then_padded_16_bit_convolution,
    two_transposes_then_clamp,
)

from toolchain import ethosu
from toolchain.ethosu.errors import OverLimit
from toolchain.tosa import general_workarounds
from toolchain.vela import search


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
        return [one for one in workarounds if one not in general_workarounds.KNOWN]

    monkeypatch.setattr(search, "SUSPECTS", general(general_workarounds.SUSPECTS))
    monkeypatch.setattr(search, "TIERS", [general(tier) for tier in general_workarounds.TIERS])
    graph = build(options[0], recipe, faulty=True)
    assert [site.workaround.name for site in repaired(graph.serialize(), *options).sites] == [cure]
    assert_matches_reference(graph, *options, workarounds=True)


def miscompiled():
    return build(U55, two_transposes_then_clamp, faulty=True).serialize()


def simulator_raises(monkeypatch, error):
    def run(self, inputs):
        raise error

    monkeypatch.setattr(ethosu.Simulator, "run", run)


@pytest.mark.parametrize(
    ("error", "faults"),
    [
        (ethosu.UnsupportedCommand("an unknown mode"), ()),
        (OverLimit("a long loop"), ()),
        (ethosu.MemoryFault("outside scratch"), ("is miscompiled: outside scratch",)),
    ],
)
def test_a_graph_is_called_wrong_only_if_the_simulator_can_tell(monkeypatch, error, faults):
    simulator_raises(monkeypatch, error)
    found = outcome(build(U55, two_transposes_then_clamp, faulty=False).serialize(), U55)
    assert (found.repaired.sites, found.examined.faults, found.was_probed) == ((), faults, bool(faults))


@pytest.mark.parametrize("reason", ["too large", "no probes", "cannot be simulated"])
def test_hazards_are_cured_in_a_graph_that_is_not_probed(monkeypatch, reason):
    if reason == "too large":
        monkeypatch.setattr(search, "_MOST_PRODUCTS_OF_A_SMALL_GRAPH", 0)
        monkeypatch.setattr(search, "SUSPECTS", ())
    elif reason == "no probes":
        monkeypatch.setattr(search, "make_probes", lambda tosa, blocks: [])
    else:
        simulator_raises(monkeypatch, ethosu.UnsupportedCommand("an unknown mode"))
    monkeypatch.setattr(search, "KNOWN", ())
    _, examined, was_probed = outcome(graph_of(sliced_product).serialize(), U55)
    assert examined.held_back and not was_probed and not ethosu.find_hazards(examined.build.payload)
    changed, examined, _ = outcome(graph_of(one_table_around_a_transpose).serialize(), SMALL_U55)
    assert changed.sites and not examined.faults and not ethosu.find_hazards(examined.build.payload)


def test_workarounds_stay_on_for_a_vela_of_another_version(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda package: "6.0.0")
    assert [site.workaround.name for site in repaired(miscompiled(), U55).sites] == ["two_transposes_then_activation"]
