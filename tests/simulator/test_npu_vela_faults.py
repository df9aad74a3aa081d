"""Graphs that Vela 5.2.0 miscompiles, each beside a twin that it compiles correctly. The simulator tells them apart.

When a later Vela mends one, its test fails: remove it here, from docs/simulator.md and from the random graphs' rules.
"""

import numpy as np
import pytest
from npu_layers import Layers
from npu_tosa import PROPAGATE, tosa_type
from npu_vela import assert_matches_reference, compile_tosa, reference

from toolchain.ethosu import DamagedPayload, MemoryFault, read_payload

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def sliced(layers, faulty, shape, dtype="int8"):
    """The part of an input that begins two rows down, or for the twin an input of that size."""
    if not faulty:
        return layers.input(shape, dtype)
    x = layers.input((shape[0], shape[1] + 2, *shape[2:]), dtype)
    return layers.graph.op("SLICE", [x, layers.graph.dims(0, 2, 0, 0), layers.graph.dims(*shape)], shape=shape)


def concatenated(layers, x):
    other = layers.input(x.shape, x.dtype)
    return layers.graph.op("CONCAT", [other, x], 3, shape=(*x.shape[:3], 2 * x.shape[3]))


def slice_then_rescale_to_32_bits(layers, faulty):
    return layers.widen(sliced(layers, faulty, (1, 4, 5, 6)))


def concat_then_rescale_to_32_bits(layers, faulty):
    x = layers.input((1, 4, 5, 6), "int8")
    return layers.widen(concatenated(layers, x) if faulty else x)


def rescale_from_32_bits_then_concat(layers, faulty):
    x = layers.graph.rescale(layers.graph.input(layers.array((1, 4, 5, 6), "int32")), 1e-7, "int8")
    return concatenated(layers, x) if faulty else x


def concat_then_rescale_per_channel(layers, faulty):
    x = concatenated(layers, layers.input((1, 4, 5, 16), "int8"))
    return layers.requantize(x, 1, "int8", per_channel=faulty)


def chain_then_concat(layers, faulty):
    x = layers.count_leading_zeros(layers.extremum(layers.input((1, 2, 6, 1), "int8")))
    return concatenated(layers, x) if faulty else x


def slice_then_matmul(layers, faulty):
    graph, x = layers.graph, layers.input((1, 4, 1, 8 if faulty else 6), "int8")
    if faulty:
        x = graph.op("SLICE", [x, graph.dims(0, 0, 0, 0), graph.dims(1, 4, 1, 6)], shape=(1, 4, 1, 6))
    return layers.matmul(x)


def slice_then_sum(layers, faulty):
    graph, x = layers.graph, layers.input((1, 3, 1, 20 if faulty else 15), "int16")
    if faulty:
        x = graph.op("SLICE", [x, graph.dims(0, 0, 0, 2), graph.dims(1, 3, 1, 15)], shape=(1, 3, 1, 15))
    return graph.op("REDUCE_SUM", [layers.widen(x)], 3, shape=(1, 3, 1, 1))


def slice_then_transposed_conv(layers, faulty):
    x = sliced(layers, faulty, (1, 4, 5, 6))
    return layers.weighted("TRANSPOSE_CONV2D", x, layers.weights((3, 3, 3, 6)), (1, 9, 11, 3), [0] * 4, [2, 2])


def slice_then_padded_conv_of_a_batch(layers, faulty):
    x = sliced(layers, faulty, (2, 4, 5, 6))
    return layers.weighted("CONV2D", x, layers.weights((3, 3, 3, 6)), (2, 4, 5, 3), [1] * 4, [1, 1], [1, 1])


def large_padded_average_of_a_batch(layers, faulty):
    x = layers.input((2 if faulty else 1, 12, 12, 4), "int8")
    zero_points = [layers.graph.zero_point(x) for _ in range(2)]
    return layers.graph.op("AVG_POOL2D", [x, *zero_points], [9, 9], [1, 1], [4] * 4, tosa_type("int32"))


def minimum_then_reshape(layers, faulty):
    x = layers.graph.op("REDUCE_MIN", [layers.input((1, 3, 2, 1), "int8")], 2, PROPAGATE, shape=(1, 3, 1, 1))
    return layers.clamp(layers.graph.reshape(x, 1, 1, 1, 3) if faulty else x)


def two_reversals_of_a_batch(layers, faulty):
    x = layers.graph.op("REVERSE", [layers.linear(layers.input((2, 8, 10, 5), "int8"))], 3)
    return layers.graph.op("REVERSE", [x], 3) if faulty else x


def clamp_reverse_table(layers, faulty):
    x = layers.input((1, 2, 6, 26), "int16")
    return layers.table(layers.graph.op("REVERSE", [layers.clamp(x) if faulty else x], 1))


def reshaped_rescale_with_two_readers(layers, faulty):
    graph, x = layers.graph, layers.input((1, 6, 2, 9), "int8")
    indices = graph.op("ARGMAX", [x], 3, PROPAGATE, shape=(1, 6, 2), dtype="int32")
    y = graph.reshape(graph.rescale(indices, 1.0, "int8"), 1, 6, 2, 1)
    return graph.binary("BITWISE_XOR", graph.op("BITWISE_NOT", [y]), layers.negate(y)) if faulty else y


def deep_conv_with_a_large_stride(layers, faulty):
    depth = 55 if faulty else 16
    x, weights = layers.input((1, 5, 7, 5), "int8"), layers.array((depth, 2, 3, 5), "int8")
    return layers.weighted("CONV2D", x, weights, (1, 2, 5, depth), [0, 1, 0, 0], [4, 1], [1, 1])


def sum_of_a_very_long_axis(layers, faulty):
    x = layers.input((1, 70_000 if faulty else 60_000), "int8")
    return layers.graph.op("REDUCE_SUM", [layers.widen(x)], 1, shape=(1, 1))


def add_with_unequal_whole_scales(layers, faulty):
    graph, scales = layers.graph, (2048, 1024 if faulty else 1024.5)
    a, b = (graph.rescale(layers.input((1, 4, 4, 8), "int16"), scale, "int32") for scale in scales)
    return graph.rescale(graph.binary("ADD", a, b), 0.6 / 2048, "int16")


def transpose_then_table(layers, faulty):
    x = layers.input((1, 4, 5, 6), "int8")
    return layers.table(layers.graph.op("TRANSPOSE", [x], [0, 2, 1, 3], shape=(1, 5, 4, 6)) if faulty else x)


FAULTS = [
    ("ethos-u55-32", transpose_then_table),
    ("ethos-u55-64", transpose_then_table),
    (U55, add_with_unequal_whole_scales),
    (U55, sum_of_a_very_long_axis),
    (U85, sum_of_a_very_long_axis),
    (U55, slice_then_rescale_to_32_bits),
    (U55, concat_then_rescale_to_32_bits),
    (U55, rescale_from_32_bits_then_concat),
    (U55, slice_then_matmul),
    (U55, minimum_then_reshape),
    (U55, slice_then_padded_conv_of_a_batch),
    (U85, slice_then_padded_conv_of_a_batch),
    (U85, concat_then_rescale_per_channel),
    (U85, chain_then_concat),
    (U85, slice_then_transposed_conv),
    (U85, large_padded_average_of_a_batch),
    (U85, two_reversals_of_a_batch),
    (U85, slice_then_sum),
    (U85, clamp_reverse_table),
    (U85, reshaped_rescale_with_two_readers),
    (U85, deep_conv_with_a_large_stride),
]


def build(accelerator, recipe, faulty):
    layers = Layers(np.random.default_rng(0), u85="u85" in accelerator)
    layers.graph.output(recipe(layers, faulty))
    return layers.graph


@pytest.mark.parametrize(("accelerator", "recipe"), FAULTS)
def test_the_fault_is_caught_and_its_twin_passes(accelerator, recipe):
    assert_matches_reference(build(accelerator, recipe, faulty=False), accelerator)
    with pytest.raises((AssertionError, MemoryFault, DamagedPayload)):
        assert_matches_reference(build(accelerator, recipe, faulty=True), accelerator)


def test_an_output_between_a_reshape_and_a_transpose_is_lost():
    layers = Layers(np.random.default_rng(0), u85=False)
    graph = layers.graph
    x = graph.reshape(layers.negate(layers.input((3, 2, 2), "int8")), 1, 3, 2, 2)
    graph.output(x, graph.op("TRANSPOSE", [x], [0, 3, 1, 2], shape=(1, 2, 3, 2)))
    tosa = graph.serialize()
    assert len(reference(tosa, graph.inputs)) == 2
    assert len(read_payload(compile_tosa(tosa, U55)).outputs) == 1
