"""Random layers. Each takes a quantized NHWC tensor and gives one, lowered much as ExecuTorch would lower it.

Scales are drawn so that results spread over their type, since a saturated output would hide errors.
"""

import math
from dataclasses import replace

import numpy as np
import tosa_serializer as ts
from npu_tosa import PROPAGATE, TYPES, Graph, tosa_type


class Layers:
    """The layers that every Ethos-U runs."""

    def __init__(self, rng, u85):
        self.rng, self.u85, self.graph = rng, u85, Graph()

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def array(self, shape, dtype):
        limits = np.iinfo(TYPES[dtype])
        return self.rng.integers(limits.min, limits.max, shape, TYPES[dtype], endpoint=True)

    def new_zero_point(self, dtype):
        return self.between(-40, 40) if dtype == "int8" else 0

    def input(self, shape, dtype):
        return self.graph.input(self.array(shape, dtype), self.new_zero_point(dtype))

    def partner(self, x):
        """A second operand: an input or a constant, perhaps broadcast."""
        shape = self.pick(x.shape, x.shape, (1,) * len(x.shape), [self.pick(size, 1) for size in x.shape])
        return self.input(shape, x.dtype) if self.chance(0.6) else self.graph.const(self.array(shape, x.dtype), x.dtype)

    def operands(self, x):
        return (x, self.partner(x))[:: self.pick(1, -1)]

    def requantize(self, x, scale, dtype, per_channel=False):
        scales = scale * self.rng.uniform(0.5, 1.2, x.shape[-1] if per_channel else 1)
        rounding = "DOUBLE_ROUND" if x.dtype != "int48" and self.chance(0.2) else "SINGLE_ROUND"
        return self.graph.rescale(x, scales, dtype, self.new_zero_point(dtype), rounding)

    def widen(self, x):
        return self.graph.rescale(x, 1.0, "int32")

    def weights(self, shape):
        """Different statistics lead Vela to different codes and formats."""
        weights = self.rng.integers(-127, 128, shape)
        match self.pick("uniform", "normal", "narrow", "palette", "pruned", "two of four"):
            case "normal":
                weights = self.rng.normal(0, 30, shape).clip(-127, 127).round()
            case "narrow":
                weights = self.rng.laplace(0, self.pick(0.5, 2, 6), shape).round().clip(-127, 127)
            case "palette":
                weights = self.rng.choice(self.rng.integers(-127, 128, self.pick(2, 4, 13, 30)), shape)
            case "pruned":
                weights *= self.rng.random(shape) < self.pick(0.02, 0.1, 0.4)
            case "two of four":
                weights *= (np.arange(shape[-1]) + self.rng.integers(0, 4, (*shape[:-1], 1))) % 4 < 2
        return weights

    def geometry(self, sizes, max_kernel, max_stride, max_dilation=1, padded=True):
        """The kernel, the output's size, and TOSA's padding, stride and dilation."""
        axes = []
        for size in sizes:
            for _ in range(50):
                taps, stride = self.between(1, max_kernel), self.pick(1, self.between(1, max_stride))
                dilation = self.pick(1, self.between(1, max_dilation))
                before, after = (self.between(0, taps // 2) if padded else 0 for _ in range(2))
                travel = size + before + after - (taps - 1) * dilation - 1
                if travel >= 0 and travel % stride == 0:
                    axes.append((taps, travel // stride + 1, (before, after), stride, dilation))
                    break
            else:
                axes.append((1, size, (0, 0), 1, 1))
        kernel, outputs, pads, strides, dilations = map(list, zip(*axes, strict=True))
        return kernel, outputs, [pad for pair in pads for pad in pair], strides, dilations

    def weighted(self, operator, x, weights, shape, *geometry):
        norm = math.sqrt((weights.astype(float) ** 2).sum() / shape[-1]) + 1
        bias = self.rng.normal(0, norm * np.iinfo(x.dtype).max / 8, shape[-1]).round()
        sums = self.graph.convolve(operator, x, self.graph.const(weights, "int8"), bias, shape, *geometry)
        y = self.requantize(sums, 1 / norm, x.dtype, per_channel=self.chance(0.7))
        return self.clamp(y) if self.chance(0.3) else y

    def conv(self, x):
        limits = self.pick(1, 3, 3, 5, 11), 5 if self.u85 else 3, self.pick(2, 2, 3)
        kernel, size, *geometry = self.geometry(x.shape[1:3], *limits)
        depth = self.pick(self.between(1, 20), self.between(1, 150), 16, 64)
        weights = self.weights((depth, *kernel, x.shape[3]))
        return self.weighted("CONV2D", x, weights, (x.shape[0], *size, depth), *geometry)

    def depthwise(self, x):
        kernel, size, *geometry = self.geometry(x.shape[1:3], self.pick(3, 5, 11), 4 if self.u85 else 3, 2)
        multiplier = self.pick(1, 1, 2, 3) if x.shape[3] < 8 else 1
        weights = self.weights((*kernel, x.shape[3], multiplier))
        return self.weighted("DEPTHWISE_CONV2D", x, weights, (x.shape[0], *size, x.shape[3] * multiplier), *geometry)

    def transposed_conv(self, x):
        if x.dtype == "int16" and not self.u85:
            return self.conv(x)
        strides = [self.between(1, 3), self.between(1, 3)] if self.u85 else [self.pick(1, 2)] * 2
        kernel = [self.between(stride, 5) for stride in strides]
        pads = [-self.between(0, (taps - 1) // 2) for taps in kernel for _ in range(2)]
        size = [(x.shape[1 + i] - 1) * strides[i] + kernel[i] + pads[2 * i] + pads[2 * i + 1] for i in range(2)]
        depth = self.between(1, 24)
        weights = self.weights((depth, *kernel, x.shape[3]))
        return self.weighted("TRANSPOSE_CONV2D", x, weights, (x.shape[0], *size, depth), pads, strides)

    def linear(self, x):
        rows = self.graph.reshape(x, math.prod(x.shape[:3]), 1, 1, x.shape[3])
        depth = self.between(1, 200)
        weights = self.weights((depth, 1, 1, x.shape[3]))
        y = self.weighted("CONV2D", rows, weights, (*rows.shape[:3], depth), [0] * 4, [1, 1], [1, 1])
        return self.graph.reshape(y, *x.shape[:3], depth)

    def matmul(self, x):
        if x.dtype == "int16" and not self.u85:
            return self.linear(x)
        graph, columns = self.graph, self.between(1, 40 if self.u85 else 6)
        a = graph.reshape(x, x.shape[0] * x.shape[1], *x.shape[2:])
        b = self.input((a.shape[0], a.shape[2], columns), x.dtype)
        wide = "int32" if x.dtype == "int8" else "int48"
        inputs = [a, b, graph.zero_point(a), graph.zero_point(b)]
        sums = graph.op("MATMUL", inputs, shape=(*a.shape[:2], columns), dtype=wide)
        y = self.requantize(sums, 1.5 / np.iinfo(x.dtype).max / math.sqrt(a.shape[2]), x.dtype)
        return graph.reshape(y, *x.shape[:3], columns)

    def max_pool(self, x):
        kernel, size, pads, strides, _ = self.geometry(x.shape[1:3], self.pick(3, 10), 5 if self.u85 else 3)
        shape = x.shape[0], *size, x.shape[3]
        return self.graph.op("MAX_POOL2D", [x], kernel, strides, pads, PROPAGATE, shape=shape)

    def average_pool(self, x):
        padded = self.chance(0.5)
        max_kernel = 8 if padded and not self.u85 else self.pick(3, 14)
        kernel, size, pads, strides, _ = self.geometry(x.shape[1:3], max_kernel, 5 if self.u85 else 3, padded=padded)
        inputs = [x, self.graph.zero_point(x), self.graph.zero_point(x)]
        shape = x.shape[0], *size, x.shape[3]
        return self.graph.op("AVG_POOL2D", inputs, kernel, strides, pads, tosa_type("int32"), shape=shape)

    def add(self, x):
        ratios = (1, self.pick(1, self.rng.uniform(0.1, 1), self.rng.uniform(0.1, 1)))[:: self.pick(1, -1)]
        return self.sum_or_difference(*self.operands(x), ratios)

    def sum_or_difference(self, x, y, ratios):
        headroom = 1 << (19 if x.dtype == "int8" else 11)
        a, b = (self.graph.rescale(v, headroom * r, "int32") for v, r in zip((x, y), ratios, strict=True))
        return self.requantize(self.graph.binary(self.pick("ADD", "SUB"), a, b), 0.8 / headroom, x.dtype)

    def multiply(self, x):
        return self.product(*self.operands(x))

    def product(self, x, y):
        product = self.graph.binary("MUL", self.widen(x), self.widen(y))
        return self.requantize(product, 1.5 / np.iinfo(x.dtype).max, x.dtype)

    def extremum(self, x):
        y = self.graph.binary(self.pick("MINIMUM", "MAXIMUM"), *map(self.widen, self.operands(x)), PROPAGATE)
        return self.requantize(y, 1, x.dtype)

    def absolute(self, x):
        return self.requantize(self.graph.op("ABS", [self.widen(x)]), 1, x.dtype)

    def negate(self, x):
        return self.graph.op("NEGATE", [x, self.graph.zero_point(x), self.graph.zero_point(x)])

    def shift(self, x):
        graph = self.graph
        amounts = graph.input(self.rng.integers(0, 8, self.pick(x.shape, (1, 1, 1, 1)), np.int32))
        y = graph.binary("LOGICAL_LEFT_SHIFT", self.widen(x), amounts)
        amounts = graph.const(self.rng.integers(3, 8, (1, 1, 1, x.shape[3])), "int32")
        y = graph.binary("ARITHMETIC_RIGHT_SHIFT", y, amounts, not self.u85 or self.chance(0.5))
        return self.requantize(y, 1, x.dtype)

    def count_leading_zeros(self, x):
        return self.requantize(self.graph.op("CLZ", [self.widen(x)]), 2, x.dtype)

    def rescale(self, x):
        dtype = self.pick("int8", "int16")
        return self.requantize(x, np.iinfo(dtype).max / np.iinfo(x.dtype).max, dtype, per_channel=self.chance(0.3))

    def clamp(self, x):
        limit = np.iinfo(x.dtype).max
        return self.graph.clamp(x, self.between(-limit, 0), self.between(limit // 2, limit))

    def table(self, x):
        graph = self.graph
        if x.dtype == "int8":
            return graph.op("TABLE", [x, graph.const(self.array(256, "int8"), "int8")])
        y = graph.op("TABLE", [x, graph.const(self.array(513, "int16") // 2, "int16")], dtype="int32")
        return graph.rescale(y, self.pick(1 / 128, 1 / 100), "int16")

    def reduced(self, x, axis):
        return tuple(1 if index == axis else size for index, size in enumerate(x.shape))

    def sum(self, x):
        axis = self.between(1, 3)
        sums = self.graph.op("REDUCE_SUM", [self.widen(x)], axis, shape=self.reduced(x, axis))
        return self.requantize(sums, x.shape[axis] ** -0.75, x.dtype)

    def reduce(self, x):
        axis = self.between(1, 3)
        return self.graph.op(self.pick("REDUCE_MAX", "REDUCE_MIN"), [x], axis, PROPAGATE, shape=self.reduced(x, axis))

    def transpose(self, x):
        order = [0, *map(int, self.rng.permutation([1, 2, 3]))]
        return self.graph.op("TRANSPOSE", [x], order, shape=[x.shape[axis] for axis in order])

    def reverse(self, x):
        return self.graph.op("REVERSE", [x], self.between(1, 3 if self.u85 else 2))

    def slice(self, x):
        sizes = [self.between((size + 1) // 2, size) for size in x.shape]
        starts = [self.between(0, whole - size) for whole, size in zip(x.shape, sizes, strict=True)]
        return self.graph.op("SLICE", [x, self.graph.dims(*starts), self.graph.dims(*sizes)], shape=sizes)

    def pad(self, x):
        pads = [0, 0] + [self.pick(0, 0, 1, 3) for _ in range(5)] + [1]
        shape = [size + pads[2 * axis] + pads[2 * axis + 1] for axis, size in enumerate(x.shape)]
        return self.graph.op("PAD", [x, self.graph.dims(*pads), self.graph.zero_point(x)], shape=shape)

    def concat(self, x):
        axis, extra = self.between(1, 3), self.between(1, 17)
        other = self.input([extra if index == axis else size for index, size in enumerate(x.shape)], x.dtype)
        shape = [size + extra * (index == axis) for index, size in enumerate(x.shape)]
        return self.graph.op("CONCAT", [x, other][:: self.pick(1, -1)], axis, shape=shape)

    def tile(self, x):
        multiples = [1, self.pick(1, 2), self.pick(1, 3), self.pick(1, 2)]
        return self.graph.op("TILE", [x, self.graph.dims(*multiples)], shape=np.multiply(x.shape, multiples))

    def resize(self, x):
        if x.shape[0] > 1 and not self.u85:
            return self.max_pool(x)
        graph, bilinear = self.graph, self.u85 and self.chance(0.5)
        scales, offsets, borders, sizes = [], [], [], []
        factor = self.pick(2, 4)
        for size in x.shape[1:3]:
            up, down = (2 * self.between(1, 5), 2 * self.between(1, 3)) if self.u85 else (2 * factor, 2)
            offset = (down - up) // 2  # half-pixel centres
            sizes.append(max(size * up // down, 1))
            scales += [up, down]
            offsets.append(offset)
            borders.append((sizes[-1] - 1) * down - (size - 1) * up + offset)
        inputs = [x, graph.dims(*scales), graph.dims(*offsets), graph.dims(*borders)]
        shape = x.shape[0], *sizes, x.shape[3]
        if not bilinear:
            return graph.op("RESIZE", inputs, ts.ResizeMode.NEAREST, shape=shape)
        wide = "int32" if x.dtype == "int8" else "int48"
        sums = graph.op("RESIZE", inputs, ts.ResizeMode.BILINEAR, shape=shape, dtype=wide)
        return replace(graph.rescale(sums, 1 / (scales[0] * scales[2]), x.dtype), zero_point=x.zero_point)

    EVERYWHERE = (
        *[conv] * 5,
        *[depthwise, add] * 2,
        *(transposed_conv, linear, matmul, max_pool, average_pool, multiply, extremum, absolute, negate, shift),
        *(
            count_leading_zeros,
            rescale,
            clamp,
            table,
            sum,
            reduce,
            transpose,
            reverse,
            slice,
            pad,
            concat,
            tile,
            resize,
        ),
    )

    def compare(self, x):
        operator = self.pick("EQUAL", "GREATER", "GREATER_EQUAL")
        return self.graph.binary(operator, *map(self.widen, self.operands(x)), dtype="bool")

    def select(self, x):
        graph, mask = self.graph, self.compare(x)
        if self.chance(0.5):
            other = graph.input(self.rng.random(x.shape) < 0.5)
            mask = graph.binary(self.pick("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR"), mask, other)
        if self.chance(0.3):
            mask = graph.op("LOGICAL_NOT", [mask])
        if self.chance(0.2):
            axis = self.between(1, 3)
            mask = graph.op(self.pick("REDUCE_ANY", "REDUCE_ALL"), [mask], axis, shape=self.reduced(mask, axis))
        return graph.op("SELECT", [mask, x, self.partner(x)], shape=x.shape, dtype=x.dtype)

    def bitwise(self, x):
        y = self.graph.binary(self.pick("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR"), *self.operands(x))
        if self.chance(0.3):
            amounts = self.graph.const(self.rng.integers(0, 4, x.shape), x.dtype)
            y = self.graph.binary(self.pick("LOGICAL_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT"), y, amounts)
        return self.graph.op("BITWISE_NOT", [y]) if self.chance(0.3) else y

    def divide(self, x):
        divisors = self.graph.input(self.rng.choice(np.int32([-7, -2, -1, 1, 2, 3, 10]), x.shape))
        return self.requantize(self.graph.binary("INTDIV", self.widen(x), divisors), 1, x.dtype)

    def cast(self, x):
        through = self.pick(*sorted({"int8", "int16", "int32", "bool"} - {x.dtype}))
        return self.graph.op("CAST", [self.graph.op("CAST", [x], dtype=through)], dtype=x.dtype)

    def argmax(self, x):
        axis = self.between(1, 3)
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        indices = self.graph.op("ARGMAX", [x], axis, PROPAGATE, shape=shape, dtype="int32")
        return self.graph.reshape(self.graph.rescale(indices, 1.0, x.dtype), *self.reduced(x, axis))

    def gather(self, x):
        graph, (batch, height, width, depth), count = self.graph, x.shape, self.between(1, 12)
        values = graph.reshape(x, batch * height, width, depth)
        indices = graph.input(self.rng.integers(0, width, (batch * height, count), np.int32))
        y = graph.op("GATHER", [values, indices], shape=(batch * height, count, depth))
        return graph.reshape(y, batch, height, count, depth)

    def scatter(self, x):
        graph, (batch, height, width, depth), count = self.graph, x.shape, self.between(1, x.shape[2])
        values = graph.reshape(x, batch * height, width, depth)
        indices = graph.input(np.int32([self.rng.permutation(width)[:count] for _ in range(batch * height)]))
        updates = self.input((batch * height, count, depth), x.dtype)
        return graph.reshape(graph.op("SCATTER", [values, indices, updates]), *x.shape)

    def conv3d(self, x):
        volume = self.graph.reshape(x, 1, x.shape[1], 1, x.shape[0] * x.shape[2], x.shape[3])
        kernel, size, *geometry = self.geometry(volume.shape[1:4], 3, 2)
        depth = self.between(1, 20)
        y = self.weighted("CONV3D", volume, self.weights((depth, *kernel, x.shape[3])), (1, *size, depth), *geometry)
        return self.graph.reshape(y, 1, size[0], size[1] * size[2], depth)

    def conv_with_variable_weights(self, x):
        kernel, size, *geometry = self.geometry(x.shape[1:3], 2, 2)
        depth = self.between(1, 20)
        weights = self.graph.input(self.array((depth, *kernel, x.shape[3]), "int8"))
        bias = self.rng.integers(-999, 999, depth)
        sums = self.graph.convolve("CONV2D", x, weights, bias, (x.shape[0], *size, depth), *geometry)
        return self.requantize(sums, 1 / 74 / math.sqrt(math.prod(weights.shape[1:])), x.dtype)

    def branch(self, x):
        graph = self.graph
        condition, result = graph.input(np.array([self.chance(0.5)])), graph.tensor(x.shape, x.dtype)
        arms = []
        for layer in self.clamp, self.absolute:
            with graph.region() as name:
                graph.output(layer(graph.parameter(x.shape, x.dtype)))
            arms.append(name)
        graph.emit("COND_IF", [condition, x], [result], *arms)
        return result

    def loop(self, x):
        graph = self.graph
        count = graph.input(np.int32([self.between(0, 4)]))
        with graph.region() as condition:
            remaining, _ = graph.parameter((1,), "int32"), graph.parameter(x.shape, x.dtype)
            graph.output(graph.binary("GREATER", remaining, graph.const(0, "int32"), dtype="bool"))
        with graph.region() as body:
            remaining, y = graph.parameter((1,), "int32"), graph.parameter(x.shape, x.dtype)
            graph.output(graph.binary("SUB", remaining, graph.const(1, "int32")), self.requantize(y, 1, x.dtype))
        results = graph.tensor((1,), "int32"), graph.tensor(x.shape, x.dtype)
        graph.emit("WHILE_LOOP", [count, x], results, condition, body)
        return results[1]

    U85_ONLY = (
        *(select, select, bitwise, divide, cast, argmax, gather, scatter),
        *(conv3d, conv_with_variable_weights, branch, loop),
    )
