"""Builds TOSA graphs of the kind that ExecuTorch emits, without the cost of importing torch."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import tosa_serializer as ts

TYPES = {"bool": np.bool_, "int8": np.int8, "int16": np.int16, "int32": np.int32, "int48": np.int64}
PROPAGATE = ts.NanPropagationMode.PROPAGATE


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: str
    zero_point: int = 0


def tosa_type(dtype):
    return getattr(ts.DType, dtype.upper())


class Graph:
    def __init__(self):
        self.serializer = ts.TosaSerializer("", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self.inputs = []
        self.operators = []
        self._names = 0
        self._block = self.serializer.currRegion.currBasicBlock

    def _name(self):
        self._names += 1
        return f"t{self._names}"

    def tensor(self, shape, dtype, data=None):
        value = Value(self._name(), tuple(map(int, shape)), dtype)
        self._block.addTensor(value.name, list(value.shape), tosa_type(dtype), data)
        return value

    def parameter(self, shape, dtype):
        value = self.tensor(shape, dtype)
        self._block.addInput(value.name)
        return value

    def input(self, array, zero_point=0):
        self.inputs.append(np.ascontiguousarray(array))
        return replace(self.parameter(array.shape, array.dtype.name), zero_point=zero_point)

    def output(self, *values):
        for value in values:
            self._block.addOutput(value.name)

    def const(self, data, dtype):
        array = np.atleast_1d(np.asarray(data, TYPES[dtype]))
        value = self.tensor(array.shape, dtype, np.ascontiguousarray(array).ravel())
        self.emit("CONST", [], [value])
        return value

    def dims(self, *numbers):
        value = Value(self._name(), (len(numbers),), "shape")
        self._block.addShape(value.name, len(numbers), np.array(numbers, np.int64))
        self.emit("CONST_SHAPE", [], [value])
        return value

    def emit(self, operator, inputs, outputs, *attributes):
        attribute = ts.TosaSerializerAttribute()
        attribute.setAttribute(getattr(ts.Op, operator), *attributes)
        names = [[value.name for value in values] for values in (inputs, outputs)]
        self._block.addOperator(getattr(ts.Op, operator), *names, attribute)
        if not operator.startswith("CONST"):
            arguments = ", ".join(f"{value.dtype}{list(value.shape)}" for value in inputs)
            self.operators.append(f"{operator}({arguments}) {attributes or ''} -> {outputs[0].dtype}")

    def op(self, operator, inputs, *attributes, shape=None, dtype=None):
        """An operator with one result, which is like its first input unless told otherwise."""
        result = self.tensor(inputs[0].shape if shape is None else shape, dtype or inputs[0].dtype)
        self.emit(operator, inputs, [result], *attributes)
        return result if dtype else replace(result, zero_point=inputs[0].zero_point)

    def binary(self, operator, a, b, *attributes, dtype=None):
        inputs = [a, b, self.const(0, "int8")] if operator == "MUL" else [a, b]
        return self.op(operator, inputs, *attributes, shape=np.broadcast_shapes(a.shape, b.shape), dtype=dtype)

    def zero_point(self, value):
        return self.const(value.zero_point, value.dtype)

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, self.dims(*shape)], shape=shape)

    def rescale(self, x, scales, dtype, zero_point=0, rounding="SINGLE_ROUND"):
        bits = 15 if x.dtype == "int48" else 31
        mantissas, exponents = zip(*map(math.frexp, np.atleast_1d(scales)), strict=True)
        multipliers = [min(round(mantissa * (1 << bits)), (1 << bits) - 1) for mantissa in mantissas]
        inputs = [
            x,
            self.const(multipliers, f"int{bits + 1}"),
            self.const([bits - exponent for exponent in exponents], "int8"),
            self.zero_point(x),
            self.const(zero_point, dtype),
        ]
        attributes = bits == 31, getattr(ts.RoundingMode, rounding), len(multipliers) > 1, False, False
        return replace(self.op("RESCALE", inputs, *attributes, dtype=dtype), zero_point=zero_point)

    def clamp(self, x, low, high):
        bounds = [list(np.array(bound, TYPES[x.dtype]).tobytes()) for bound in (low, high)]
        return self.op("CLAMP", [x], *bounds, PROPAGATE)

    def convolve(self, operator, x, weights, bias, shape, *geometry):
        """`weights` is a value, so that it may be computed. `geometry` is the padding, stride and any dilation."""
        wide = "int48" if x.dtype == "int16" else "int32"
        inputs = [x, weights, self.const(bias, wide), self.zero_point(x), self.zero_point(weights)]
        geometry = [[int(number) for number in numbers] for numbers in geometry]
        return self.op(operator, inputs, *geometry, False, tosa_type(wide), shape=shape, dtype=wide)

    @contextmanager
    def region(self):
        """The graph of a branch or loop. Yields its name."""
        name, outer = f"region_{self._name()}", self._block
        self.serializer.startRegion(name)
        self.serializer.currRegion.addBasicBlock(name)
        self._block = self.serializer.currRegion.currBasicBlock
        yield name
        self._block = outer

    def serialize(self):
        return bytes(self.serializer.serialize())
