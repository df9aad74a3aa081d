"""Graphs that Vela 5.2.0 miscompiles, each beside a twin that it compiles correctly. The simulator tells them apart.

When a later Vela mends one, its test fails: remove it here and from the workarounds.
"""

import numpy as np
import pytest
from npu_layers import Layers
from npu_tosa import PROPAGATE, tosa_type
from npu_vela import Refused, assert_matches_reference, reference, repaired

from toolchain.ethosu import DamagedPayload, MemoryFault
from toolchain.tosa.general_workarounds import KNOWN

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


def padded_average_of_a_batch_with_a_large_stride(layers, faulty):
    x = layers.input((2 if faulty else 1, 8, 8, 16), "int8")
    inputs, shape = [x, *(layers.graph.zero_point(x) for _ in range(2))], (x.shape[0], 3, 3, 16)
    return layers.graph.op("AVG_POOL2D", inputs, [4, 4], [4, 4], [2] * 4, tosa_type("int32"), shape=shape)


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


def transpose_clamp_concat(layers, faulty):
    x = layers.graph.op("TRANSPOSE", [layers.input((1, 4, 5, 6), "int8")], [0, 2, 1, 3], shape=(1, 5, 4, 6))
    parts = [layers.input(x.shape, "int8"), layers.clamp(x) if faulty else x]
    return layers.graph.op("CONCAT", parts, 2, shape=(1, 5, 8, 6))


def slice_then_maximum(layers, faulty):
    return layers.graph.op("REDUCE_MAX", [sliced(layers, faulty, (2, 4, 5, 6))], 1, PROPAGATE, shape=(2, 1, 5, 6))


def variable_weights_twice(layers, faulty):
    graph, x = layers.graph, layers.input((1, 6, 5, 16), "int8")
    for depth, height, pad in (13, 1, 0), (11, 2, int(faulty)):
        weights = graph.input(layers.array((depth, height, 1, x.shape[3]), "int8"))
        shape = (1, x.shape[1] + 2 * pad - height + 1, 5, depth)
        sums = graph.convolve("CONV2D", x, weights, [0] * depth, shape, [pad, pad, 0, 0], [1, 1], [1, 1])
        x = graph.rescale(sums, 1 / 300, "int8")
    return x


def output_between_reshape_and_transpose(layers, faulty):
    graph = layers.graph
    x = graph.reshape(layers.negate(layers.input((3, 2, 2), "int8")), 1, 3, 2, 2)
    graph.output(*[x] * faulty)
    return graph.op("TRANSPOSE", [x], [0, 3, 1, 2], shape=(1, 2, 3, 2))


def output_between_two_transposes(layers, faulty):
    graph = layers.graph
    x = graph.op("TRANSPOSE", [layers.negate(layers.input((1, 2, 4, 6), "int8"))], [0, 3, 1, 2], shape=(1, 6, 2, 4))
    graph.output(*[x] * faulty)
    return layers.negate(graph.op("TRANSPOSE", [x], [0, 2, 3, 1], shape=(1, 2, 4, 6)))


def input_as_output(layers, faulty):
    x = layers.input((1, 5, 6), "int8")
    layers.graph.output(*[x] * faulty)
    return layers.negate(x)


def negation_then_widening_rescale(layers, faulty):
    x = layers.graph.input(layers.array((1, 4, 5, 6), "int8"), 0 if faulty else 3)
    return layers.graph.rescale(layers.negate(x), 200.5, "int16")


def pool_then_widening_rescale(layers, faulty):
    x = layers.graph.op("MAX_POOL2D", [layers.input((1, 4, 5, 6), "int16")], [1, 1], [1, 1], [0] * 4, PROPAGATE)
    return layers.graph.rescale(x, 200.5 if faulty else 1.0, "int32")


def left_shift_then_clamp(layers, faulty):
    graph, x = layers.graph, layers.input((1, 4, 5, 6), "int16")
    y = graph.binary("LOGICAL_LEFT_SHIFT", x, graph.const(np.full(x.shape, 2), "int16"))
    return layers.clamp(y) if faulty else y


def minimum_then_variable_weights(layers, faulty):
    graph = layers.graph
    x = graph.op("REDUCE_MIN", [layers.input((1, 6, 7, 32), "int8")], 3, PROPAGATE, shape=(1, 6, 7, 1))
    weights, pad = graph.input(layers.array((4, 2, 2, 1), "int8")), int(faulty)
    sums = graph.convolve("CONV2D", x, weights, [0] * 4, (1, 5, 6 + pad, 4), [0, 0, 0, pad], [1, 1], [1, 1])
    return graph.rescale(sums, 1 / 300, "int8")


def wide_16_bit_convolution_with_variable_weights(layers, faulty):
    graph, width = layers.graph, 131 if faulty else 11
    x, weights = layers.input((1, 3, width, 16), "int16"), graph.input(layers.array((17, 2, 3, 16), "int8"))
    sums = graph.convolve("CONV2D", x, weights, range(17), (1, 2, width - 1, 17), [0, 0, 1, 2], [1, 1], [1, 2])
    return graph.rescale(sums, 1 / 900, "int16")


def tall_16_bit_convolution_with_variable_weights(layers, faulty):
    graph, height = layers.graph, 34 if faulty else 6
    x, weights = layers.input((1, height, 7, 8), "int16"), graph.input(layers.array((20, 2, 1, 8), "int8"))
    sums = graph.convolve("CONV2D", x, weights, range(20), (1, height, 4, 20), [0, 1, 0, 0], [1, 2], [1, 1])
    return graph.rescale(sums, 1 / 300, "int16")


def two_columns_of_two_channels_with_variable_weights(layers, faulty):
    graph, depth = layers.graph, 2 if faulty else 3
    x, weights = layers.input((1, 1, 1, 7), "int16"), graph.input(layers.array((depth, 1, 2, 7), "int8"))
    sums = graph.convolve("CONV2D", x, weights, range(depth), (1, 1, 2, depth), [0, 0, 1, 1], [1, 1], [1, 1])
    return graph.rescale(sums, 1 / 300, "int16")


def deep_padded_pool_with_a_large_stride(layers, faulty):
    x = layers.input((1, 8, 8, 340 if faulty else 24), "int8")
    return layers.graph.op("MAX_POOL2D", [x], [4, 4], [4, 4], [2] * 4, PROPAGATE, shape=(1, 3, 3, x.shape[3]))


def deep_depthwise_with_a_large_stride(layers, faulty):
    x = layers.input((1, 8, 2, 340 if faulty else 24), "int16")
    weights, shape = layers.array((11, 3, x.shape[3], 1), "int8"), (1, 2, 1, x.shape[3])
    return layers.weighted("DEPTHWISE_CONV2D", x, weights, shape, [2, 5, 0, 1], [4, 1], [1, 1])


def table_sum_table(layers, faulty):
    graph, x = layers.graph, layers.input((1, 4, 5, 16), "int16")
    a, b = (graph.rescale(one, 1500.5, "int32") for one in (x, layers.table(x)))
    total = graph.rescale(graph.binary("ADD", a, b), 0.6 / 1500, "int16")
    return layers.table(total) if faulty else total


def table_transpose_table(layers, faulty):
    x = layers.graph.op("TRANSPOSE", [layers.table(layers.input((1, 20, 20, 16), "int16"))], [0, 2, 1, 3])
    return layers.table(x) if faulty else x


def clamp_transpose_table(layers, faulty):
    x = layers.graph.op("MAX_POOL2D", [layers.input((1, 6, 6, 24), "int8")], [3, 3], [1, 1], [1] * 4, PROPAGATE)
    return layers.table(layers.graph.op("TRANSPOSE", [layers.clamp(x) if faulty else x], [0, 2, 1, 3]))


def reshaped_table_with_two_readers(layers, faulty):
    graph, x = layers.graph, layers.table(layers.input((1, 1, 64, 3), "int16"))
    x = graph.reshape(x, 1, 8, 8, 3) if faulty else x
    return graph.rescale(graph.binary("MUL", layers.widen(x), layers.widen(x)), 1 / 20000, "int16")


def two_transposes_then_clamp(layers, faulty):
    x = layers.input((1, 6, 6, 24), "int8")
    for _ in range(1 + faulty):
        x = layers.graph.op("TRANSPOSE", [x], [0, 2, 1, 3])
    return layers.clamp(x)


def minimum_then_concat(layers, faulty):
    x = layers.graph.op("REDUCE_MIN", [layers.input((1, 25, 14, 16), "int8")], 3, PROPAGATE, shape=(1, 25, 14, 1))
    return concatenated(layers, x) if faulty else x


def select_then_widening_rescale(layers, faulty):
    graph, shape = layers.graph, (1, 4, 5, 16)
    inputs = [graph.input(layers.array(shape, "int8") > 0), *(graph.input(layers.array(shape, "int8")) for _ in "ab")]
    x = graph.op("SELECT", inputs, dtype="int8")
    return graph.rescale(x, 200.5, "int16") if faulty else x


def transposed_conv_of_one_row(layers, faulty):
    x, weights = layers.input((1, 1, 4, 6), "int8"), layers.array((5, 3, 3, 6), "int8")
    stride = 3 if layers.u85 else 2
    pads, shape = [stride - 3, -faulty, 0, 0], (1, stride - faulty, 9, 5)
    return layers.weighted("TRANSPOSE_CONV2D", x, weights, shape, pads, [stride, 2])


FAULTS = [
    (U55, transposed_conv_of_one_row, "narrow_transposed_convolution"),
    (U85, transposed_conv_of_one_row, "narrow_transposed_convolution"),
    (U85, minimum_then_concat, "reduction_then_parts"),
    (U85, select_then_widening_rescale, "widening_rescale"),
    (U55, two_transposes_then_clamp, "two_transposes_then_activation"),
    ("ethos-u85-2048", table_transpose_table, "activations_around_transpose"),
    (U85, clamp_transpose_table, "activations_around_transpose"),
    (U55, reshaped_table_with_two_readers, "reshaped_rescale_with_two_readers"),
    (U85, table_sum_table, "two_tables_in_a_chain"),
    ("ethos-u85-128", deep_depthwise_with_a_large_stride, "deep_strided_depthwise"),
    ("ethos-u85-128", deep_padded_pool_with_a_large_stride, "deep_padded_pool"),
    (U85, wide_16_bit_convolution_with_variable_weights, "wide_convolution_with_variable_weights"),
    ("ethos-u85-128", two_columns_of_two_channels_with_variable_weights, "two_channels_with_variable_weights"),
    (U85, tall_16_bit_convolution_with_variable_weights, "wide_convolution_with_variable_weights"),
    (U55, negation_then_widening_rescale, "widening_rescale"),
    (U85, pool_then_widening_rescale, "widening_rescale"),
    (U85, left_shift_then_clamp, "left_shift_then_clamp"),
    (U85, minimum_then_variable_weights, "variable_weights_and_padding"),
    ("ethos-u55-32", transpose_then_table, "transpose_then_table"),
    ("ethos-u55-64", transpose_then_table, "transpose_then_table"),
    (U55, add_with_unequal_whole_scales, "add_with_whole_scales"),
    (U55, sum_of_a_very_long_axis, "very_long_sum"),
    (U85, sum_of_a_very_long_axis, "very_long_sum"),
    (U55, slice_then_rescale_to_32_bits, "slice_then_rescale"),
    (U55, concat_then_rescale_to_32_bits, "parts_then_rescale"),
    (U55, rescale_from_32_bits_then_concat, "rescale_then_parts"),
    (U55, slice_then_matmul, "slice_then_matmul"),
    (U55, minimum_then_reshape, "minimum_then_reshape"),
    (U55, slice_then_padded_conv_of_a_batch, "slice_then_padded_window"),
    (U55, slice_then_maximum, "slice_then_reduction"),
    (U55, transpose_clamp_concat, "transpose_clamp_concat"),
    (U55, output_between_reshape_and_transpose, "output_then_transpose"),
    (U85, output_between_two_transposes, "output_then_transpose"),
    (U55, input_as_output, "input_as_output"),
    (U85, slice_then_padded_conv_of_a_batch, "slice_then_padded_window"),
    (U85, concat_then_rescale_per_channel, "parts_then_rescale"),
    (U85, chain_then_concat, "chain_then_parts"),
    (U85, slice_then_transposed_conv, "slice_then_transposed_convolution"),
    (U85, large_padded_average_of_a_batch, "large_padded_average_of_a_batch"),
    (U85, padded_average_of_a_batch_with_a_large_stride, "large_padded_average_of_a_batch"),
    (U85, two_reversals_of_a_batch, "two_reversals"),
    (U85, slice_then_sum, "slice_then_rescale"),
    (U85, clamp_reverse_table, "reverse_then_activation"),
    (U85, reshaped_rescale_with_two_readers, "reshaped_rescale_with_two_readers"),
    (U85, deep_conv_with_a_large_stride, "convolution_with_a_large_stride"),
    (U85, variable_weights_twice, "variable_weights_and_padding"),
]


def build(accelerator, recipe, faulty):
    layers = Layers(np.random.default_rng(0), u85="u85" in accelerator)
    layers.graph.output(recipe(layers, faulty))
    return layers.graph


@pytest.mark.parametrize(("accelerator", "recipe", "workaround"), FAULTS)
def test_the_fault_is_still_there_and_its_twin_is_left_alone(accelerator, recipe, workaround):
    twin = build(accelerator, recipe, faulty=False)
    assert_matches_reference(twin, accelerator)
    assert repaired(twin.serialize(), accelerator) == (twin.serialize(), (), ())
    with pytest.raises((AssertionError, MemoryFault, DamagedPayload, Refused)):
        assert_matches_reference(build(accelerator, recipe, faulty=True), accelerator)


@pytest.mark.parametrize(("accelerator", "recipe", "workaround"), FAULTS)
def test_its_workaround_cures_it_and_keeps_every_integer(accelerator, recipe, workaround):
    graph = build(accelerator, recipe, faulty=True)
    tosa, _, sites = repaired(graph.serialize(), accelerator)
    assert {site.workaround.name for site in sites} == {workaround}
    np.testing.assert_equal(reference(tosa, graph.inputs), reference(graph.serialize(), graph.inputs))
    assert_matches_reference(graph, accelerator, workarounds=True)


def first_convolution(layers, dtype, width):
    x, weights = layers.input((1, 31, width, 3), dtype), layers.array((32, 3, 3, 3), "int8")
    return layers.weighted("CONV2D", x, weights, (1, 31, width, 32), [1] * 4, [1, 1], [1, 1])


def negation_then_padded_convolution(layers, faulty, dtype="int8"):
    x, weights = layers.negate(first_convolution(layers, dtype, 16)), layers.array((32, 2, 2, 32), "int8")
    return layers.weighted("CONV2D", x, weights, (1, 16, 8, 32), [faulty, 1 - faulty, 0, 0], [2, 2], [1, 1])


def negation_then_padded_16_bit_convolution(layers, faulty):
    return negation_then_padded_convolution(layers, faulty, "int16")


def negation_then_padded_pool(layers, faulty):
    x, pads = layers.negate(first_convolution(layers, "int8", 16)), [faulty, 1 - faulty, 0, 0]
    return layers.graph.op("MAX_POOL2D", [x], [2, 2], [2, 2], pads, PROPAGATE, shape=(1, 16, 8, 32))


def maximum_that_skips_rows(layers, faulty, kind="MAX_POOL2D"):
    graph, x = layers.graph, first_convolution(layers, "int16", 1)
    inputs, last = (
        ([x], PROPAGATE) if kind == "MAX_POOL2D" else ([x, *map(graph.zero_point, (x, x))], tosa_type("int32"))
    )
    x = graph.op(kind, inputs, [1 if faulty else 4, 1], [3, 1], [0] * 4, last, shape=(1, 10 + faulty, 1, 32))
    return layers.weighted(
        "CONV2D", x, layers.array((4, 2, 1, 32), "int8"), (*x.shape[:3], 4), [1, 0, 0, 0], [1, 1], [1, 1]
    )


def average_that_skips_rows(layers, faulty):
    return maximum_that_skips_rows(layers, faulty, "AVG_POOL2D")


FAULTS_IN_STRIPES = [
    (U55, negation_then_padded_convolution, "shared_ring_buffer"),
    (U55, negation_then_padded_16_bit_convolution, "shared_ring_buffer"),
    (U55, negation_then_padded_pool, "shared_ring_buffer"),
    (U85, maximum_that_skips_rows, "pool_that_skips_rows"),
    (U55, average_that_skips_rows, "pool_that_skips_rows"),
]


@pytest.mark.parametrize(("accelerator", "recipe", "workaround"), FAULTS_IN_STRIPES)
def test_a_fault_of_stripes_is_still_there_and_is_cured_in_stripes(accelerator, recipe, workaround):
    options = accelerator, "Shared_Sram", "--optimise=Size"
    assert_matches_reference(build(accelerator, recipe, faulty=False), *options)
    graph = build(accelerator, recipe, faulty=True)
    assert not repaired(graph.serialize(), accelerator).sites, "with enough memory there are no stripes"
    with pytest.raises(AssertionError):
        assert_matches_reference(graph, *options)
    tosa, _, sites = repaired(graph.serialize(), *options)
    assert [site.workaround.name for site in sites] == [workaround]
    np.testing.assert_equal(reference(tosa, graph.inputs), reference(graph.serialize(), graph.inputs))
    simulation = assert_matches_reference(graph, *options, workarounds=True)
    assert sum("OP_DEPTHWISE" in line for line in simulation.operations) > 4


def test_every_workaround_has_its_fault_here_or_among_the_differences():
    assert {one.name for one in KNOWN} - {name for _, _, name in FAULTS + FAULTS_IN_STRIPES} == {
        "narrowing_cast",
        "right_shift_without_rounding",
    }
