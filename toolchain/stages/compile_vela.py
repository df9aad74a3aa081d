"""compile, for Ethos-U: each delegate's TOSA to a command stream, by Vela."""

from pathlib import Path

from toolchain.backends.ethos_u import VELA_INI
from toolchain.config.vela_ini import strict_vela_ini
from toolchain.engine.job import Job
from toolchain.spec.params import Compile
from toolchain.vela.compiler import compile_delegates


def run(job: Job) -> None:
    params = job.params(Compile)
    write_vela_ini(job, params)
    payloads, report = compile_delegates(job.read_numbered("delegate-N.tosa"), params)
    for number, payload in enumerate(payloads):
        job.write(f"delegate-{number}.vela", payload)
    job.write_json("compile.json", report)


def write_vela_ini(job: Job, params: Compile) -> None:
    if params.own_vela_ini:
        Path(VELA_INI).write_text(strict_vela_ini(job.inputs[VELA_INI], VELA_INI))
