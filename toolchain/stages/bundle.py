"""bundle: a program that may be shipped to a folder for a firmware project, and any other to nothing."""

from toolchain.engine.job import Job
from toolchain.firmware.bundling import write_bundle
from toolchain.firmware.program import describe, unknown_kernels
from toolchain.program import Program
from toolchain.spec.bundle import Bundle, Bundled
from toolchain.spec.result import VERDICT_FILE, Result


def run(job: Job) -> None:
    bundle, result = job.params(Bundle), job.read_json(VERDICT_FILE, Result)
    if not result.may_be_shipped:
        job.write_json("bundle.json", Bundled())
        return
    program = describe(job, bundle.compile, result)
    missing = [] if program.plain_c else unknown_kernels(program)
    notes = [f"ExecuTorch has no kernel {kernel}; your firmware must register its own" for kernel in missing]
    if "TOSABackend" in program.backends:
        notes.append("ExecuTorch's runtime has no TOSA backend; for a board, bundle an Ethos-U or VGF target")
    write_bundle(job, program, Program(program.pte).payloads, result, notes)
