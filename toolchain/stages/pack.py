"""pack: the skeleton and the compiled delegates to the .pte that ExecuTorch's one-shot flow would have written."""

from toolchain.backends import compile_specs
from toolchain.engine.job import Job
from toolchain.internals.compile_specs import as_stored
from toolchain.program import Program
from toolchain.spec.params import Compile


def run(job: Job) -> None:
    program, specs = Program(job.inputs["skeleton.pte"].read_bytes()), compile_specs.for_compiler(job.params(Compile))
    program.set_payloads(job.read_numbered("compiled-N.bin"), as_stored(specs))
    job.write("model.pte", program.write())
