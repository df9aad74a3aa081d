"""Draws a chain of layers and a configuration to compile it for, all from one seed."""

import math

import numpy as np
from npu_layers import Layers
from npu_vela import ACCELERATORS, U85, memory_modes

MAX_ELEMENTS = 40_000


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
    for remaining in reversed(range(between(1, 5))):
        x = pick(*choices)(layers, x)
        if remaining == 0 or math.prod(x.shape) > MAX_ELEMENTS:
            break
        if layers.chance(0.1):
            layers.graph.output(x)
    layers.graph.output(x)
    # Little memory makes Vela cut layers into stripes, and pass them through ring buffers.
    flags = pick([], [], ["--optimise=Size"], [f"--arena-cache-size={pick(4096, 16384, 65536)}"])
    return layers.graph, (accelerator, pick(*memory_modes(accelerator)), *flags)
