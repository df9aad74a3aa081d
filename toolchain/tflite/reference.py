"""TFLite's own reference kernels, and parts of a model as files of their own. Both need the extra `tflite`."""

import importlib
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from toolchain.spec.errors import CannotRunError, UserError
from toolchain.tflite.file import Operator, Tensor, TfliteFile


def _litert(module: str) -> Any:
    try:
        return importlib.import_module(f"ai_edge_litert.{module}")
    except ModuleNotFoundError:
        advice = "install lowerit with its extra `tflite`, as in pip install 'lowerit[tflite]'"
        raise CannotRunError("missing-tool", f"TFLite's reference kernels are missing; {advice}") from None


class Reference:
    def __init__(self, data: bytes) -> None:
        module = _litert("interpreter")
        try:
            resolver = module.OpResolverType.BUILTIN_REF
            self._interpreter = module.Interpreter(model_content=data, experimental_op_resolver_type=resolver)
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise UserError(f"TFLite's reference kernels refuse the model: {error}") from None

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        interpreter = self._interpreter
        for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(port["index"], value)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def part_of(file: TfliteFile, operators: list[Operator], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    model = _litert("schema_py_generated").ModelT.InitFromPackedBuf(file.data, 0)
    (graph,) = model.subgraphs
    graph.operators = [graph.operators[file.operators.index(operator)] for operator in operators]
    graph.inputs, graph.outputs = ([tensor.index for tensor in side] for side in (inputs, outputs))
    model.signatureDefs = model.metadata = None
    # The interpreter wants a kernel for each code in the file, also for the NPU's.
    model.operatorCodes = [model.operatorCodes[operator.opcodeIndex] for operator in graph.operators]
    for number, operator in enumerate(graph.operators):
        operator.opcodeIndex = number
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
