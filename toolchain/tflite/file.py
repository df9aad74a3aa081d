"""A .tflite, read with the classes that Vela generates from its schema."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType

from toolchain.ethosu.payload import MAX_REGION_BYTES, Argument, write_payload
from toolchain.spec.errors import UserError
from toolchain.spec.program_files import refuse_other_format

NPU = "ethos-u"
_KINDS = {number: name for name, number in vars(BuiltinOperator).items()}
_TYPES = {number: str(name).lower() for name, number in vars(TensorType).items()}
_KNOWN_TYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float32")
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_PARTS_OF_AN_NPU_OPERATOR = 4
"""Its first inputs are the commands, the weights, the scratch and the fast scratch."""


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    data: bytes
    scale: float
    zero_point: int
    arena_offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def name(self) -> str:
        return self.outputs[0].name

    @property
    def title(self) -> str:
        """Its kind, spelt as the operators of a graph are."""
        return f"tflite.{self.kind}"

    @property
    def varying_inputs(self) -> list[Tensor]:
        given = self.inputs[_PARTS_OF_AN_NPU_OPERATOR if self.kind == NPU else 0 :]
        return [tensor for tensor in dict.fromkeys(given) if not tensor.data and tensor.size]

    def payload(self) -> bytes:
        """An NPU operator in the form of an ExecuTorch delegate, which the simulator takes."""
        commands, weights, scratch, *_ = self.inputs
        sides = [
            [Argument((1, 1, 1, 1, 1, tensor.size), 1, tensor.arena_offset, 1) for tensor in side]
            for side in (self.varying_inputs, self.outputs)
        ]
        size = max(scratch.size, *(place.offset + place.size for side in sides for place in side))
        return write_payload(commands.data, weights.data, size, *sides)


class TfliteFile:
    def __init__(self, data: bytes, name: str = "the .tflite") -> None:
        refuse_other_format(data, name, ".tflite")
        self.data, self._name = data, name
        try:
            self._read(Model.GetRootAs(data))
        except (struct.error, IndexError, KeyError, ValueError, TypeError, AttributeError):
            raise UserError(f"{name} is cut short or damaged; copy it again") from None
        self.on_the_npu = [operator for operator in self.operators if operator.kind == NPU]
        self.on_the_cpu = [operator for operator in self.operators if operator.kind != NPU]

    def refuse_unfit(self) -> None:
        for operator in self.on_the_cpu:
            if operator.kind not in vars(BuiltinOperator):
                raise UserError(f"{self._name} has the custom operator {operator.kind}; convert the model without it")
        floats = [
            one for one in self.on_the_cpu if one.inputs and one.inputs[0].dtype == one.outputs[0].dtype == "float32"
        ]
        weighted = [operator for operator in self.on_the_cpu if operator.kind in _WEIGHTED]
        if floats and not self.on_the_npu and set(weighted or self.operators) <= set(floats):
            advice = "an Ethos-U needs integers, so convert it with full integer quantization"
            raise UserError(f"{self._name} computes {floats[0].name} in float32; {advice}")
        for tensor in (tensor for one in self.on_the_npu for tensor in (*one.varying_inputs, *one.outputs)):
            if tensor.arena_offset < 0:
                raise UserError(
                    f"{self._name} does not say where the NPU has {tensor.name}; compile it with Vela again"
                )

    def _read(self, model: Any) -> None:
        if model.SubgraphsLength() != 1:
            raise UserError(
                f"{self._name} has {model.SubgraphsLength()} subgraphs; loops and variables are not supported"
            )
        graph = model.Subgraphs(0)
        metadata = {one.Name(): one.Buffer() for one in map(model.Metadata, range(model.MetadataLength()))}
        plan = _stored(model, metadata.get(b"OfflineMemoryAllocation", 0))
        offsets = dict(enumerate(np.frombuffer(plan, "<i4")[3:].tolist()))
        tensors = [
            self._tensor(model, graph.Tensors(at), at, offsets.get(at, -1)) for at in range(graph.TensorsLength())
        ]

        def sides(holder: Any) -> list[tuple[Tensor, ...]]:
            counts = ((holder.Inputs, holder.InputsLength()), (holder.Outputs, holder.OutputsLength()))
            return [tuple(tensors[at] for at in map(get, range(count)) if at >= 0) for get, count in counts]

        self.inputs, self.outputs = sides(graph)
        self.operators = []
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            code = model.OperatorCodes(operator.OpcodeIndex())
            kind = _KINDS[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())]
            self.operators.append(Operator(_text(code.CustomCode()) if kind == "CUSTOM" else kind, *sides(operator)))
        if not (self.inputs and self.outputs and self.operators and all(one.outputs for one in self.operators)):
            raise UserError(f"{self._name} lacks inputs, outputs or operators")

    def _tensor(self, model: Any, tensor: Any, index: int, offset: int) -> Tensor:
        name, dtype, grid = _text(tensor.Name()) or f"tensor {index}", _TYPES[tensor.Type()], tensor.Quantization()
        shape, data = tuple(map(tensor.Shape, range(tensor.ShapeLength()))), _stored(model, tensor.Buffer())
        # Converters leave the batch open as a matter of course, and `shape` then has 1 there.
        open_sizes = map(tensor.ShapeSignature, range(1, tensor.ShapeSignatureLength()))
        if min((*shape, *open_sizes), default=0) < 0 and not data:
            raise UserError(f"{self._name}: {name} has a dynamic shape; convert the model with fixed sizes")
        if tensor.IsVariable() or (dtype not in _KNOWN_TYPES and not data):
            raise UserError(
                f"{self._name}: {name} is {'state' if tensor.IsVariable() else dtype}, which is not supported"
            )
        if math.prod(shape) > MAX_REGION_BYTES:
            raise UserError(f"{self._name}: {name} has more than {MAX_REGION_BYTES:,} values, which is the limit")
        scale, zero = (grid.Scale(0), grid.ZeroPoint(0)) if grid and grid.ScaleLength() else (0.0, 0)
        return Tensor(index, name, dtype, shape, data, scale, zero, offset)


def _stored(model: Any, number: int) -> bytes:
    buffer = model.Buffers(number) if number < model.BuffersLength() else None
    return bytes(buffer.DataAsNumpy().tobytes()) if buffer and buffer.DataLength() else b""


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
