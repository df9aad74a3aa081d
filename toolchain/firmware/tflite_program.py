"""All that firmware must know to run a .tflite that has been through Vela."""

from typing import Any

import numpy as np

from toolchain.checks.outputs import Outputs
from toolchain.engine.job import Job
from toolchain.ethosu.payload import read_payload
from toolchain.firmware.npu_code import npu_lines, npu_of
from toolchain.spec.bundle import DriverCall, Method, PlainC, Port, Program
from toolchain.spec.params import Compile
from toolchain.spec.stage_reports import Compiled
from toolchain.tflite.file import Tensor, TfliteFile


def describe(job: Job, file: TfliteFile, params: Compile) -> Program:
    compiled = job.read_json("compile.json", Compiled)
    inputs, outputs = (
        [_port(at, *pair) for at, pair in enumerate(zip(side, Outputs(job.inputs[name]).example, strict=True))]
        for side, name in ((file.inputs, "inputs.npz"), (file.outputs, "compiled.npz"))
    )
    return Program(
        pte=file.data,
        file="model.tflite",
        method="main",
        methods=[Method("main", 0, len(inputs), 0, len(outputs), [])],
        inputs=inputs,
        outputs=outputs,
        planned_buffers=[],
        scratch_bytes=compiled.scratch_bytes,
        fast_scratch_bytes=compiled.fast_scratch_bytes,
        kernels=sorted({operator.kind for operator in file.on_the_cpu}),
        backends=["ethos-u"],
        npu=npu_of(params, compiled),
        **_without_runtime(file),
    )


def _without_runtime(file: TfliteFile) -> dict[str, Any]:
    operator, *others = file.operators
    if others or file.on_the_cpu or not set(file.outputs) <= set(operator.outputs):
        kinds = ", ".join(sorted({one.kind for one in file.on_the_cpu})) or "a part of it"
        return {"why_runtime": f"TensorFlow Lite Micro must run {kinds} on the CPU"}
    places = (number for part in operator.inputs[:2] for number in (file.data.index(part.data), len(part.data)))
    inputs = [(file.inputs.index(tensor), tensor.arena_offset) for tensor in operator.varying_inputs]
    call = DriverCall(*places, inputs, [tensor.arena_offset for tensor in file.outputs])  # type: ignore[call-arg, arg-type]
    lines = [f"memmove(scratch + {offset}, inputs[{at}], {file.inputs[at].size});" for at, offset in inputs]
    lines += npu_lines(call, read_payload(operator.payload()))
    lines += (f"outputs[{at}] = scratch + {offset};" for at, offset in enumerate(call.outputs))
    return {"driver_call": call, "plain_c": PlainC([lines])}


def _port(index: int, tensor: Tensor, golden: np.ndarray) -> Port:
    tolerance = 1e-5 * ("float" in tensor.dtype)
    return Port(
        index=index,
        kind="tensor",
        dtype=tensor.dtype,
        shape=tensor.shape,
        dim_order=tuple(range(len(tensor.shape))),
        quantized=bool(tensor.scale),
        scale=tensor.scale,
        zero_point=tensor.zero_point,
        golden=golden.tobytes(),
        atol=tolerance,
        rtol=tolerance,
        name=tensor.name,
    )
