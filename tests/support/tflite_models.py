"""Small .tflite files, written with LiteRT's own schema."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def _made(kind, **fields):
    made = kind()
    vars(made).update(fields)
    return made


def network(layers, *, seed=0, dtype="INT8", signature=None):
    """A chain on 16 values. Each layer is a name and a kind, and any kind that TFLite lacks is a custom one."""
    chance, buffers, tensors, operators, codes = np.random.default_rng(seed), [schema.BufferT()], [], [], []

    def tensor(name, shape, scale, data=None):
        if data is not None:
            buffers.append(_made(schema.BufferT, data=data.view(np.uint8).ravel()))
        grid = _made(schema.QuantizationParametersT, scale=[scale], zeroPoint=[0])
        fields = {"name": name, "shape": shape, "type": getattr(schema.TensorType, dtype), "quantization": grid}
        fields |= {"buffer": 0 if data is None else len(buffers) - 1, "shapeSignature": signature}
        tensors.append(_made(schema.TensorT, **fields))
        return len(tensors) - 1

    last = first = tensor("input", [1, 16], 1 / 32)
    for name, kind in layers:
        inputs, options = [last], {}
        if kind == "FULLY_CONNECTED":
            inputs += [tensor(f"{name} weights", [16, 16], 1 / 300, chance.integers(-127, 127, 256, np.int8)), -1]
            options = {"builtinOptionsType": 8, "builtinOptions": schema.FullyConnectedOptionsT()}
        number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code = {"builtinCode": number, "deprecatedBuiltinCode": min(number, 127), "version": 1, "customCode": kind}
        codes.append(_made(schema.OperatorCodeT, **code))
        last = tensor(name, [1, 16], 1 / 128 if kind == "L2_NORMALIZATION" else 1 / 32)
        operators.append(_made(schema.OperatorT, opcodeIndex=len(codes) - 1, inputs=inputs, outputs=[last], **options))
    graph = _made(schema.SubGraphT, tensors=tensors, operators=operators, inputs=[first], outputs=[last])
    model = _made(schema.ModelT, version=3, subgraphs=[graph], buffers=buffers, operatorCodes=codes)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
