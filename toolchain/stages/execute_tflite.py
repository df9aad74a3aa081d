"""execute, for a .tflite that has been through Vela."""

import itertools
from typing import Any

from toolchain.checks.outputs import Outputs, save_outputs
from toolchain.engine.job import Job
from toolchain.runners import simulator
from toolchain.spec.errors import CannotRunError, ProgramFaultError
from toolchain.spec.params import Execute
from toolchain.spec.stage_reports import Compiled, Executed, NotRun
from toolchain.tflite.file import TfliteFile
from toolchain.tflite.running import Running


def run(job: Job) -> None:
    file, inputs = TfliteFile(job.inputs["model.tflite"].read_bytes()), Outputs(job.inputs["inputs.npz"])
    log: list[str] = []
    facts: dict[str, Any] = {}
    try:
        if (runner := job.params(Execute).runner) != simulator.RUNNER.name:
            raise CannotRunError("unsupported", f"the runner {runner} takes no .tflite; use the simulator")
        running = Running(file, job.read_json("compile.json", Compiled).fast_scratch_bytes)
        held_out, count = itertools.islice(inputs.samples(), 1, None), sum(block[0][0] for block in inputs.shapes) - 1
        first = running(inputs.example, log.append)
        save_outputs(
            path := job.outputs / "compiled.npz", itertools.chain([first], job.map(running, held_out, count, "samples"))
        )
        Outputs(path).show_in(job.outputs)
        facts["ran_on"] = "ethos-u-simulator" if file.on_the_npu else "cpu"
    except ProgramFaultError as fault:
        facts["compiled_fault"] = str(fault)
        log.append(f"fault: {fault}")
    except CannotRunError as obstacle:
        facts["not_run"], job.cacheable = NotRun(obstacle.reason, str(obstacle)), False
        log.append(f"not run: {obstacle}")
    job.write("run.log", "".join(f"{line}\n" for line in log).encode())
    job.write_json("execute.json", Executed(**facts))
