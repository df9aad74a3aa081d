"""Every form of an optimization keeps every integer, and one is kept only where it wins."""

import math
import os
from collections import Counter

import numpy as np
import pytest
from npu_layers import Layers
from npu_networks import draw_network
from npu_random import draw
from npu_vela import reference

from toolchain.tosa import forms
from toolchain.tosa.graph import Block
from toolchain.tosa.optimizations import RULES
from toolchain.tosa.tosa_file import TosaFile

SEEDS = range(int(os.environ.get("LOWERIT_NPU_GRAPHS", "100")))


def transposed(layers, x, order):
    return layers.graph.op("TRANSPOSE", [x], list(order), shape=[x.shape[axis] for axis in order])


def padded(layers, x, sides):
    graph, shape = layers.graph, np.add(x.shape, np.reshape(sides, (-1, 2)).sum(1))
    fill = graph.const(x.zero_point + layers.chance(0.15), x.dtype)
    return graph.op("PAD", [x, graph.dims(*sides), fill], shape=shape)


def channels(layers, x, start, stop):
    shape = (*x.shape[:3], stop - start)
    return layers.graph.op("SLICE", [x, layers.graph.dims(0, 0, 0, start), layers.graph.dims(*shape)], shape=shape)


def convolved(layers, x):
    kernel, size, *geometry = layers.geometry(x.shape[1:3], layers.pick(1, 3, 7), 3, layers.pick(1, 1, 2))
    depth, is_depthwise = x.shape[3] * layers.pick(1, 2), layers.chance(0.3)
    weights = layers.weights(
        (*kernel, x.shape[3], depth // x.shape[3]) if is_depthwise else (depth, *kernel, x.shape[3])
    )
    return layers.weighted(
        ("CONV2D", "DEPTHWISE_CONV2D")[is_depthwise], x, weights, (x.shape[0], *size, depth), *geometry
    )


def first_layer(layers, x):
    planes = padded(layers, transposed(layers, x, (0, 3, 1, 2)), [0] * 4 + [layers.between(0, 2) for _ in range(4)])
    return convolved(layers, transposed(layers, planes, (0, 2, 3, 1)) if layers.chance(0.6) else x)


def hops(layers, x):
    size, before = math.prod(x.shape), layers.between(1, 7)
    row = padded(layers, layers.graph.reshape(x, 1, size), [0, 0, before, 8 - before])
    return convolved(layers, layers.graph.reshape(row, 1, 1, size // 8 + 1, 8))


def shuffled(layers, x):
    graph, (batch, height, width, depth) = layers.graph, x.shape
    both = graph.op("CONCAT", [x, layers.table(x)], 3, shape=(batch, height, width, 2 * depth))
    swapped = transposed(layers, graph.reshape(both, batch * height, width, 2, depth), (3, 2, 0, 1))
    y = graph.reshape(
        transposed(layers, graph.reshape(swapped, 2 * depth, batch * height * width), (1, 0)), *both.shape
    )
    y = channels(layers, y, layers.between(0, depth - 1), 2 * depth)
    return convolved(layers, y) if layers.chance(0.5) else y


def rearranged(layers, x):
    return transposed(layers, x, layers.rng.permutation(4))


def with_constant(layers, x):
    if x.dtype != "int8":
        return x
    graph, kind = layers.graph, layers.pick("MUL", "ADD", "SUB")
    constant = graph.const(layers.array((1, 1, 1, layers.pick(1, x.shape[3])), "int8"), "int8")
    if kind == "MUL":
        return graph.rescale(
            graph.binary(kind, layers.widen(x), layers.widen(constant)), layers.rng.uniform(0.002, 0.01), "int8", 3
        )
    sides = graph.rescale(x, 2.0**19, "int32"), graph.rescale(constant, layers.rng.uniform(1, 2**19), "int32")
    return graph.rescale(
        graph.binary(kind, *sides[:: layers.pick(1, -1)]), layers.rng.uniform(0.4, 1) / 2**19, "int8", -7
    )


def squared_twice(layers, x):
    if x.dtype != "int8":
        return x
    first, second = (
        layers.graph.rescale(layers.graph.binary("MUL", *[layers.widen(x)] * 2), 0.01, "int8") for _ in "ab"
    )
    return layers.sum_or_difference(first, second, (1, 0.5))


def draw_forms(seed):
    layers = Layers(np.random.default_rng(seed), u85=False)
    shape = layers.pick(1, 1, 2), layers.pick(4, 8, 12), layers.pick(2, 8, 12, 16), layers.pick(1, 2, 3, 4, 8)
    x = layers.input(shape, layers.pick("int8", "int8", "int16"))
    for layer in (
        layers.pick(first_layer, first_layer, hops, shuffled, rearranged),
        *[with_constant] * 2,
        squared_twice,
    ):
        x = layer(layers, x) if layer is not squared_twice or layers.chance(0.2) else x
    layers.graph.output(x)
    return layers.graph, ()


def with_forms(tosa, chance, used):
    """Adopts one form at random wherever there are some, whatever it costs."""
    file = TosaFile(tosa)
    block = file.blocks[0]

    def adopt_any(rule, found):
        ports, found = {*block.inputs, *block.outputs}, list(found)
        form = found[chance.integers(len(found))]
        if len({form.replaced.get(tensor, tensor) for tensor in ports}) == len(ports):
            used[rule] += 1
            forms.adopt(block, form)

    for rule in RULES if len(file.blocks) == 1 else ():
        for operator in forms.in_order(block.operators)[::-1]:
            is_site = block.writer(operator.output) is operator and not block.is_constant(operator.output)
            if is_site and (change := rule.match(forms.Site(block, operator, adopt_any))):
                change()
    operators = forms.in_order(block.operators)
    tensors = [*block.inputs, *(tensor for operator in operators for tensor in operator.outputs)]
    return file.part(Block(block.name, block.inputs, block.outputs, tensors, operators))


@pytest.mark.parametrize("generator", [draw_forms, draw, draw_network])
def test_every_form_keeps_every_integer(generator):
    used = Counter()
    for seed in SEEDS if generator is draw_forms else SEEDS[: len(SEEDS) // 4]:
        graph, count = generator(seed)[0], used.total()
        changed = with_forms(tosa := graph.serialize(), np.random.default_rng(seed), used)
        if used.total() > count:
            for found, wanted in zip(reference(changed, graph.inputs), reference(tosa, graph.inputs), strict=True):
                np.testing.assert_array_equal(found, wanted, f"seed {seed}")
    assert used and (generator is not draw_forms or set(used) == {rule.name for rule in RULES})
