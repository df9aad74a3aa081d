"""The simulator equals the TOSA reference model on random graphs, for every accelerator and memory mode.

LOWERIT_NPU_GRAPHS sets how many graphs of each kind are drawn, and LOWERIT_NPU_SEED the seed of the first.
"""

import itertools
import os

import numpy as np
import pytest
from npu_layers import Layers
from npu_networks import draw_network
from npu_random import draw
from npu_vela import ACCELERATORS, U85, Refused, assert_matches_reference

from toolchain.ethosu import SimulatorError

FIRST = int(os.environ.get("LOWERIT_NPU_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LOWERIT_NPU_GRAPHS", "100")))
LAYERS = [(layer, "ethos-u55-128") for layer in dict.fromkeys(Layers.EVERYWHERE)] + [
    (layer, "ethos-u85-256") for layer in dict.fromkeys(Layers.EVERYWHERE + Layers.U85_ONLY)
]


@pytest.mark.parametrize("generator", [draw, draw_network], ids=["chains", "networks"])
@pytest.mark.parametrize(
    "seeds", [SEEDS[:50], pytest.param(SEEDS[50:], marks=pytest.mark.thorough)], ids=["first", "more"]
)
def test_random_graphs_match_the_reference(generator, seeds):
    refusals = []
    for seed in seeds:
        graph, options = generator(seed)
        try:
            assert_matches_reference(graph, *options, workarounds=True)
        except Refused as refusal:
            refusals.append(f"seed {seed}: {refusal}")
        except Exception as error:
            error.add_note(f"Repeat with LOWERIT_NPU_SEED={seed} LOWERIT_NPU_GRAPHS=1")
            raise
    print(f"{len(seeds) - len(refusals)} graphs matched; Vela or the reference model refused {len(refusals)}")
    assert len(refusals) <= len(seeds) // 50, "\n".join(refusals)


HARD_TO_SHOW = {
    "divisor": 100426,
    "loop count": 101209,
    "unsupported command": 106786,
    "shift": 504888,
    "scatter": 506097,
    "scatter over most places": 806780,
    "divisor beside another input": 807421,
}


@pytest.mark.parametrize("seed", HARD_TO_SHOW.values(), ids=HARD_TO_SHOW)
def test_a_fault_is_cured_although_wide_made_up_inputs_cannot_show_it(seed):
    graph, options = draw(seed)
    with pytest.raises((AssertionError, SimulatorError)):  # Or else the seed no longer draws the faulty graph.
        assert_matches_reference(graph, *options)
    assert_matches_reference(graph, *options, workarounds=True)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(("layer", "accelerator"), LAYERS)
def test_each_layer_alone_matches_the_reference(layer, accelerator, dtype):
    layers = Layers(np.random.default_rng(1), u85=accelerator in U85)
    layers.graph.output(layer(layers, layers.input((1, 7, 9, 19), dtype)))
    assert_matches_reference(layers.graph, accelerator)


@pytest.mark.parametrize("accelerator", ACCELERATORS)
def test_stripes_pass_through_ring_buffers(accelerator):
    layers = Layers(np.random.default_rng(2), u85=accelerator in U85)
    x = layers.input((1, 48, 16, 3), "int8")
    for depth in 40, 40, 3:
        weights = layers.weights((depth, 3, 3, x.shape[3]))
        x = layers.weighted("CONV2D", x, weights, (1, 48, 16, depth), [1] * 4, [1, 1], [1, 1])
    layers.graph.output(x)
    simulation = assert_matches_reference(layers.graph, accelerator, "Shared_Sram", "--optimise=Size")
    assert sum("OP_CONV" in line for line in simulation.operations) > 6


@pytest.mark.parametrize(
    ("accelerator", "distinct"),
    [*itertools.product(U85, [4, 255]), *itertools.product(U85[:3], [16])],  # elsewhere Vela prefers the standard one
)
def test_the_fast_weight_format_at_each_code_width(accelerator, distinct):
    layers = Layers(np.random.default_rng(3), u85=True)
    weights = layers.rng.choice(layers.rng.permutation(np.arange(-127, 128))[:distinct], (128, 1, 1, 256))
    x = layers.input((1, 1, 1, 256), "int8")
    layers.graph.output(layers.weighted("CONV2D", x, weights, (1, 1, 1, 128), [0] * 4, [1, 1], [1, 1]))
    simulation = assert_matches_reference(layers.graph, accelerator, "Sram_Only")
    assert any("fast weights" in line for line in simulation.operations)
