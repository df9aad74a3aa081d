"""compile, for a .pte that is compiled already: its hazards, its sizes and what it leaves to the CPU."""

from executorch.exir import schema

from toolchain.engine.job import Job
from toolchain.program import Program
from toolchain.program.board_kernels import kernel_name, missing_on_a_board
from toolchain.program.without_runtime import pool_bytes
from toolchain.spec.params import Compile, RuleChoice
from toolchain.spec.stage_reports import Fallback, Lowered
from toolchain.vela.examination import Build, examine
from toolchain.vela.finished_code import report_on
from toolchain.vela.options import write_vela_ini


def run(job: Job) -> None:
    write_vela_ini(job, params := job.params(Compile))
    program = Program(job.inputs["source.bin"].read_bytes())
    kernels = {kernel_name(operator) for method in program.methods for operator in method.operators}
    on_cpu = sorted(kernel.replace("::", ".") for kernel in kernels if kernel.startswith("aten::"))
    calls = (
        method.first_delegate + call.delegate_index
        for method in program.methods
        for call in method.instructions
        if isinstance(call, schema.DelegateCall)
    )
    fallbacks = tuple(Fallback(kernel, reason="the program was built so") for kernel in on_cpu)
    count, planned = len(program.payloads), sum(program.planned_buffers()[0])
    missing, own = missing_on_a_board(program), pool_bytes(program)
    lowered = Lowered(count, tuple(calls), (), {}, fallbacks, ({},) * count, planned, "", "", missing, own_bytes=own)
    job.write("model.pte", program.data)
    job.write_json("lower.json", lowered)
    job.write_json("compile.json", report_on([examine(Build(one), RuleChoice()) for one in program.payloads], params))
