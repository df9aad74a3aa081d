"""compile, for a .tflite: the file that Vela makes of it, and the NPU's code in that."""

from toolchain.engine.job import Job
from toolchain.spec.params import Compile
from toolchain.tflite.file import TfliteFile
from toolchain.vela.options import write_vela_ini
from toolchain.vela.tflite_compiler import compile_tflite


def run(job: Job) -> None:
    write_vela_ini(job, params := job.params(Compile))
    file, lowered, compiled = compile_tflite(TfliteFile(job.inputs["source.bin"].read_bytes()), params)
    job.write("model.tflite", file.data)
    for number, operator in enumerate(file.on_the_npu):
        job.write(f"delegate-{number}.vela", operator.payload())
    job.write_json("lower.json", lowered)
    job.write_json("compile.json", compiled)
