"""execute: runs the program's TOSA on the reference model, and the compiled program on the target's runner."""

import importlib
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from toolchain.checks.outputs import Outputs, OutputsWriter
from toolchain.data.samples import count_samples, read_samples
from toolchain.engine.job import Job
from toolchain.fx.quantized_io import dequantize_outputs, quantize_inputs
from toolchain.runners import run_module, tosa_reference
from toolchain.runners.common.comparison import DelegateComparison
from toolchain.runners.common.request import DelegateOutputs, Run, RunRequest
from toolchain.runners.tosa_reference.run import run as run_on_reference
from toolchain.search.lowered_program import LoweredProgram
from toolchain.spec.errors import CannotRunError, ProgramFaultError
from toolchain.spec.params import Execute
from toolchain.spec.stage_reports import Compiled, Executed, NotRun, Ports

_UNITS = {"reference": "samples on the TOSA reference model", "compiled": "samples of the compiled program"}


def run(job: Job) -> None:
    params = job.params(Execute)
    log: list[str] = []
    facts: dict[str, Any] = {}

    def attempt(
        runner: Callable[[RunRequest], Run],
        program: str,
        role: str,
        lines: list[str],
        inspect: Callable[[DelegateOutputs], None] | None = None,
    ) -> Run | None:
        try:
            with OutputsWriter(job.outputs / f"{role}.npz") as writer:
                return runner(replace(_request(job, params, program, lines, _UNITS[role], writer), inspect=inspect))
        except ProgramFaultError as fault:
            facts[f"{role}_fault"] = str(fault)
            log.append(f"fault: {fault}")
        except CannotRunError as obstacle:
            facts["not_run"] = NotRun(obstacle.reason, str(obstacle))
            log.append(f"not run: {obstacle}")
        return None

    if is_reference := params.runner == tosa_reference.RUNNER.name:
        result = attempt(
            run_on_reference, "skeleton.pte" if "skeleton.pte" in job.inputs else "model.pte", "reference", log
        )
    elif "skeleton.pte" not in job.inputs:  # Others have compiled it, so there is no TOSA.
        result = attempt(importlib.import_module(run_module(params.runner)).run, "model.pte", "compiled", log)
    else:
        with tempfile.TemporaryFile(dir=".") as spool:
            delegates = DelegateComparison(spool)
            reference = attempt(run_on_reference, "skeleton.pte", "reference", [], delegates.expect)
            # Without a reference (a custom shader has none), `check` holds the program against the model itself.
            facts.pop("not_run", None)
            runner = importlib.import_module(run_module(params.runner))
            result = attempt(runner.run, "model.pte", "compiled", log, delegates.compare if reference else None)
        if result and delegates.difference:
            facts |= {"compiled_fault": delegates.difference, "differing_sample": delegates.differing_sample}

    if params.judges_layers and (path := job.outputs / "reference.npz").exists():
        lowered = LoweredProgram(job, "graph.pt2", Outputs(path))
        facts["differs_only_by_rounding"] = lowered.differs_only_by_rounding(Outputs(job.inputs["expected.npz"]))
    if result:
        facts |= {"ran_on": result.ran_on, "measured_cycles": result.cycles, "cpu_use": result.cpu_use}
        Outputs(job.outputs / ("reference.npz" if is_reference else "compiled.npz")).show_in(job.outputs)
    job.cacheable = "not_run" not in facts
    job.write("run.log", "".join(f"{line}\n" for line in log).encode())
    job.write_json("execute.json", Executed(**facts))


def _request(job: Job, params: Execute, program: str, log: list[str], unit: str, writer: OutputsWriter) -> RunRequest:
    ports = job.read_optional_json("ports.json", Ports) or Ports()
    total = count_samples(job.inputs["inputs.samples"])
    compiled = job.read_optional_json("compile.json", Compiled) or Compiled()
    return RunRequest(
        program=job.inputs[program].read_bytes(),
        samples=quantize_inputs(read_samples(job.inputs["inputs.samples"]), ports),
        log=log.append,
        timeout=job.timeout,
        accelerator=params.accelerator,
        board=params.board,
        files=job.inputs,
        fast_scratch_bytes=tuple(cost.fast_scratch_bytes for cost in compiled.costs),
        has_streams=any(call.continues for call in read_samples(job.inputs["inputs.samples"])),
        memory_seed=zlib.crc32(unit.encode()) if params.has_streams else None,
        map=lambda function, samples: job.map(function, samples, total, unit),
        counting=lambda samples: job.counting(samples, total, unit),
        deliver=lambda outputs: writer.append(dequantize_outputs(outputs, ports)),
    )
