"""Draws a chain of layers and a configuration to compile it for, all from one seed."""

import math

import numpy as np
from npu_layers import Layers
from npu_vela import ACCELERATORS, U85, memory_modes

MAX_ELEMENTS = 40_000

WRITE_IN_PARTS = {"concat", "pad", "tile", "conv_with_variable_weights"}
WRITE_A_PART_SAFELY = {"input", "conv", "depthwise", "max_pool", "clamp", "transpose", "concat", "pad"}
RESCALE_FIRST = {"add", "multiply", "extremum", "absolute", "shift", "count_leading_zeros", "sum", "rescale"}
READ_A_PART_SAFELY = {"clamp", "table", "negate", "transpose", "linear", "concat", "pad", "bitwise", "gather", "cast"}
RESHAPE = {"linear", "matmul", "transpose", "argmax", "gather", "scatter", "conv3d"}


def vela_miscompiles(first, second, u85):
    """Whether Vela may emit wrong commands for a pair of layers. test_npu_vela_faults.py shows each kind."""
    rescales_apart = second in RESCALE_FIRST and not u85
    return (
        (second in WRITE_IN_PARTS and first not in WRITE_A_PART_SAFELY)
        or (first in WRITE_IN_PARTS and second == "rescale")
        or (first in {*WRITE_IN_PARTS, "resize"} and rescales_apart)
        or (first == "slice" and second not in READ_A_PART_SAFELY)
        or (first == "reverse" and second in {"reverse", "table", "clamp"})
        or (first == "transpose" and second == "table" and not u85)
        or (first == "reduce" and second in RESHAPE and not u85)
        or (first in RESHAPE and second == "select")
    )


def draw(seed):
    """A graph, and the arguments of `compile_tosa` that follow it."""
    rng = np.random.default_rng(seed)
    accelerator = ACCELERATORS[seed % len(ACCELERATORS)]
    layers = Layers(rng, u85=accelerator in U85)
    pick, between = layers.pick, layers.between
    side = pick(6, 12, 32)
    shape = pick(1, 1, 1, 2), between(1, side), between(1, side), pick(between(1, 8), between(1, 40), 16, 1024 // side)
    x = layers.input(shape, pick("int8", "int8", "int16"))
    choices = Layers.EVERYWHERE + (Layers.U85_ONLY if layers.u85 else ())
    previous = "input"
    for remaining in reversed(range(between(1, 5))):
        layer = pick(*[layer for layer in choices if not vela_miscompiles(previous, layer.__name__, layers.u85)])
        x, previous = layer(layers, x), layer.__name__
        if remaining == 0 or math.prod(x.shape) > MAX_ELEMENTS:
            break
        if layers.chance(0.1) and previous not in RESHAPE:
            layers.graph.output(x)
    layers.graph.output(x)
    # Little memory makes Vela cut layers into stripes, and pass them through ring buffers.
    flags = pick([], [], ["--optimise=Size"], [f"--arena-cache-size={pick(4096, 16384, 65536)}"])
    return layers.graph, (accelerator, pick(*memory_modes(accelerator)), *flags)
