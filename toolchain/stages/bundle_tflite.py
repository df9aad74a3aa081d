"""bundle, for a .tflite."""

from toolchain.engine.job import Job
from toolchain.firmware.bundling import write_bundle
from toolchain.firmware.tflite_program import describe
from toolchain.spec.bundle import Bundle, Bundled
from toolchain.spec.result import VERDICT_FILE, Result
from toolchain.tflite.file import TfliteFile


def run(job: Job) -> None:
    params, result = job.params(Bundle).compile, job.read_json(VERDICT_FILE, Result)
    if not result.may_be_shipped or params is None:
        job.write_json("bundle.json", Bundled())
        return
    file = TfliteFile(job.inputs["model.tflite"].read_bytes())
    program = describe(job, file, params)
    notes = [f"{program.why_runtime}, so the bundle has the model and its self-check, but no function that runs it"]
    write_bundle(job, program, [one.payload() for one in file.on_the_npu], result, [] if program.plain_c else notes)
