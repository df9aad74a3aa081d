"""pack: the skeleton and the compiled delegates to the .pte that ExecuTorch's one-shot flow would have written."""

from toolchain.engine.job import Job
from toolchain.internals.compile_specs import as_stored
from toolchain.internals.pte import read_pte, write_pte
from toolchain.spec.params import Compile
from toolchain.stages.common import compile_specs


def run(job: Job) -> None:
    params = job.params(Compile)
    pte = read_pte(job.inputs["skeleton.pte"].read_bytes())
    compiled = job.read_numbered("compiled-N.bin")
    for delegate, payload in zip(pte.program.execution_plan[0].delegates, compiled, strict=True):
        pte.program.backend_delegate_data[delegate.processed.index].data = payload
        delegate.compile_specs = as_stored(compile_specs.for_compiler(params))
    job.write("model.pte", write_pte(pte))
