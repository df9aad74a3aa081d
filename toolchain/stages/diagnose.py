"""diagnose: the error of each layer, and the first bad layer or else the points at which to bisect for it."""

from toolchain.engine.job import Job
from toolchain.search.diagnosing import Diagnosing
from toolchain.spec.diagnosis import Diagnose
from toolchain.vela.options import write_vela_ini


def run(job: Job) -> None:
    params = job.params(Diagnose)
    if params.compile:
        write_vela_ini(job, params.compile)
    job.write_json("layers.json", Diagnosing(job, params).layer_errors())
