"""pack: the skeleton and the compiled delegates to the .pte that ExecuTorch's one-shot flow would have written."""

from toolchain.backends import compile_specs
from toolchain.engine.job import Job
from toolchain.internals.compile_specs import as_stored
from toolchain.program import Program
from toolchain.spec.params import Compile


def run(job: Job) -> None:
    job.write("model.pte", packed(job, job.params(Compile), job.read_numbered("compiled-N.bin")))


def packed(job: Job, params: Compile, payloads: list[bytes]) -> bytes:
    program = Program(job.inputs["skeleton.pte"].read_bytes())
    program.set_payloads(payloads, as_stored(compile_specs.for_compiler(params)))
    return program.write()
