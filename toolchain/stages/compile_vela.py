"""compile, for Ethos-U: each delegate's TOSA to a command stream, by Vela."""

from toolchain.checks.cost import ram_parts
from toolchain.engine.job import Job
from toolchain.spec.params import Compile, Limits
from toolchain.spec.result import Cost
from toolchain.spec.stage_reports import Compiled, Lowered
from toolchain.stages.pack import packed
from toolchain.vela.compiler import compile_delegates
from toolchain.vela.options import write_vela_ini


def run(job: Job) -> None:
    params = job.params(Compile)
    write_vela_ini(job, params)
    payloads, report = compile_delegates(graphs := job.read_numbered("delegate-N.tosa"), params)
    if report.has_grown and params.room != Limits() and _is_too_large(job, params, payloads, report):
        smaller = compile_delegates(graphs, params, may_grow=False)
        if not _is_too_large(job, params, *smaller):
            payloads, report = smaller
    for number, payload in enumerate(payloads):
        job.write(f"delegate-{number}.vela", payload)
    job.write_json("compile.json", report)


def _is_too_large(job: Job, params: Compile, payloads: list[bytes], report: Compiled) -> bool:
    ram = ram_parts(job.read_json("lower.json", Lowered), report)
    return bool(Cost(ram_bytes=sum(ram.values()), flash_bytes=len(packed(job, params, payloads))).over(params.room))
