"""Draws small networks of the commonest layers. They find the faults that need branches, or many layers in stripes."""

import math

import numpy as np
from npu_layers import Layers
from npu_random import MAX_ELEMENTS
from npu_tosa import PROPAGATE
from npu_vela import ACCELERATORS, U85, memory_modes


def join(layers, x, y):
    return layers.product(x, y) if layers.chance(0.5) else layers.sum_or_difference(x, y, (1, layers.pick(1, 0.7, 0.5)))


def window_of_the_same_size(layers, x):
    depth, taps = x.shape[3], layers.pick(1, 3, 3, 5)
    geometry = [taps // 2] * 4, [1, 1], [1, 1]
    match layers.pick("CONV2D", "CONV2D", "DEPTHWISE_CONV2D", "MAX_POOL2D"):
        case "CONV2D":
            return layers.weighted("CONV2D", x, layers.weights((depth, taps, taps, depth)), x.shape, *geometry)
        case "DEPTHWISE_CONV2D":
            return layers.weighted("DEPTHWISE_CONV2D", x, layers.weights((taps, taps, depth, 1)), x.shape, *geometry)
    return layers.graph.op("MAX_POOL2D", [x], [taps, taps], [1, 1], geometry[0], PROPAGATE)


def residual(layers, x):
    return join(layers, x, layers.pick(window_of_the_same_size, Layers.table)(layers, x))


def narrow_conv(layers, x):
    kernel, size, *geometry = layers.geometry(x.shape[1:3], layers.pick(1, 3, 3, 5, 7), 3, 2)
    depth = layers.pick(4, 16, 24, 40)
    return layers.weighted("CONV2D", x, layers.weights((depth, *kernel, x.shape[3])), (1, *size, depth), *geometry)


def swap_rows_and_columns(layers, square):
    return layers.graph.op("TRANSPOSE", [square], [0, 2, 1, 3])


def flat_table(layers, x):
    flat = layers.graph.reshape(x, 1, 1, x.shape[1] * x.shape[2], x.shape[3])
    return layers.graph.reshape(layers.table(flat), *x.shape)


POINTWISE = Layers.add, Layers.multiply, Layers.table, Layers.rescale, Layers.clamp
IN_A_TALL_CHAIN = (
    *[narrow_conv] * 5,
    *[Layers.depthwise, residual] * 2,
    *(Layers.max_pool, Layers.average_pool, Layers.transposed_conv, Layers.negate, Layers.pad, Layers.slice),
    *POINTWISE,
)
IN_A_BRANCH = (*[join] * 3, *[window_of_the_same_size] * 2, swap_rows_and_columns, flat_table, Layers.table, *POINTWISE)


def tall_chain(layers):
    shape = 1, layers.between(20, 56), layers.between(6, 16), 3
    x = narrow_conv(layers, layers.input(shape, layers.pick("int8", "int8", "int16")))
    for _ in range(layers.between(2, 6)):
        x = layers.pick(*IN_A_TALL_CHAIN)(layers, x)
        if math.prod(x.shape) > MAX_ELEMENTS or x.shape[0] > 1:
            return [x]
    return [narrow_conv(layers, x)]


def branches(layers):
    """All values have one shape, so that any two of a type can be joined. Those that nothing reads are the outputs."""
    side = layers.pick(layers.between(1, 8), layers.between(8, 20))
    values, read = [layers.input((1, side, side, layers.pick(3, 16, 24)), layers.pick("int8", "int16"))], set()
    for _ in range(layers.between(3, 9)):
        layer, x = layers.pick(*IN_A_BRANCH), values[-1] if layers.chance(0.6) else layers.pick(*values)
        read.add(x)
        others = [value for value in values if value.dtype == x.dtype]
        values.append(join(layers, x, layers.pick(*others)) if layer is join else layer(layers, x))
    return [value for value in values if value not in read]


def draw_network(seed):
    """A graph, and the arguments of `compile_tosa` that follow it."""
    accelerator = ACCELERATORS[seed % len(ACCELERATORS)]
    layers = Layers(np.random.default_rng(seed), u85=accelerator in U85)
    kind = layers.pick(tall_chain, branches)
    layers.graph.output(*kind(layers))
    little_memory = [["--optimise=Size"], [f"--arena-cache-size={layers.pick(4096, 8192, 16384, 32768)}"]]
    flags = layers.pick(*little_memory, *([[], []] if kind is branches else []))
    return layers.graph, (accelerator, layers.pick(*memory_modes(accelerator)), *flags)
