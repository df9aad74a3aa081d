"""All that firmware must know to run a program."""

from itertools import islice
from typing import Any

from msgspec.structs import replace

from toolchain.checks.outputs import Outputs
from toolchain.checks.steps import FLOAT_TOLERANCE
from toolchain.data.samples import read_samples
from toolchain.engine.job import Job
from toolchain.firmware import ports
from toolchain.firmware.c_code import CCode
from toolchain.firmware.npu_code import npu_of
from toolchain.program import Program
from toolchain.program.board_kernels import kernel_name
from toolchain.program.c_kernels import NeedsRuntimeError
from toolchain.spec import bundle
from toolchain.spec.bundle import Port
from toolchain.spec.params import Compile
from toolchain.spec.result import Result
from toolchain.spec.stage_reports import Compiled, Exported, Ports

_CALLS_OF_THE_SELF_CHECK = 8


def describe(job: Job, params: Compile | None, result: Result) -> bundle.Program:
    pte = job.inputs["model.pte"].read_bytes()
    program = Program(pte)
    methods = program.methods
    compiled = job.read_optional_json("compile.json", Compiled) or Compiled()
    integers = result.ports or Ports()
    executed = Outputs(job.inputs.get("compiled.npz") or job.inputs["reference.npz"])
    exported, calls = job.read_json("export.json", Exported), read_samples(job.inputs["inputs.samples"])
    tolerance = FLOAT_TOLERANCE[exported.narrowest_float]
    inputs, outputs = ports.inputs(program, next(calls), integers), ports.outputs(program, executed.example, integers)
    if length := min(_CALLS_OF_THE_SELF_CHECK, next(iter(exported.stream_lengths), 0)):
        results = [ports.outputs(program, sample, integers) for sample in islice(executed.samples(), 1, length + 1)]
        given = [ports.inputs(program, call, integers) for call in islice(calls, length)]
        for before, call in zip(results, given[1:], strict=False):
            for output, position in exported.feedback:
                call[position] = before[output]
        inputs, outputs = _with_sequence(inputs, given), _with_sequence(outputs, results)
    outputs = ports.named(outputs, exported.output_names)
    return bundle.Program(
        pte=pte,
        method=methods[0].name,
        methods=_methods(program),
        inputs=inputs,
        outputs=[ports.with_tolerance(port, tolerance, bool(result.cpu_ops)) for port in outputs],
        planned_buffers=program.planned_buffers()[0],
        scratch_bytes=compiled.scratch_bytes,
        fast_scratch_bytes=compiled.fast_scratch_bytes,
        kernels=sorted({kernel_name(operator) for method in methods for operator in method.operators}),
        backends=sorted({delegate.id for method in methods for delegate in method.delegates}),
        npu=npu_of(params, compiled) if params and compiled.costs else None,
        state_buffers=exported.state_buffers,
        feedback=exported.feedback,
        sequence_calls=length,
        **_without_runtime(program),
    )


def _without_runtime(program: Program) -> dict[str, Any]:
    try:
        code = CCode(program)
    except NeedsRuntimeError as reason:
        return {"why_runtime": str(reason)}
    return {"plain_c": code.plain_c(), "driver_call": code.only_call()}


def _methods(program: Program) -> list[bundle.Method]:
    described, inputs, outputs = [], 0, 0
    for method, buffers in zip(program.methods, program.planned_buffers()[1], strict=True):
        counts = len(method.inputs), len(method.user_outputs(method.outputs))
        described.append(bundle.Method(method.name, inputs, counts[0], outputs, counts[1], buffers))
        inputs, outputs = inputs + counts[0], outputs + counts[1]
    return described


def _with_sequence(example: list[Port], calls: list[list[Port]]) -> list[Port]:
    return [replace(port, sequence=tuple(call[at].golden for call in calls)) for at, port in enumerate(example)]


def unknown_kernels(program: bundle.Program) -> list[str]:
    """Our interpreter runs CPU operators on torch's kernels, so it passes programs that ExecuTorch cannot load."""
    # Imported here, after the fork: the runtime starts threads, which a fork server must not have.
    from executorch.runtime import Runtime

    known = Runtime.get().operator_registry.operator_names
    return [kernel for kernel in program.kernels if kernel not in known and not kernel.startswith("cortex_m::")]
