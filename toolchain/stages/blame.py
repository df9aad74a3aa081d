"""blame: the first of Arm's passes after which the values differ, and the graph before and after it."""

from toolchain.checks.outputs import Outputs
from toolchain.engine.job import Job
from toolchain.fx.graphs import load_graph
from toolchain.fx.lowering import lower
from toolchain.fx.quantized_io import quantize_inputs
from toolchain.runners.tosa_reference.run import delegate_calls
from toolchain.search.first_bad_pass import first_bad_pass
from toolchain.search.worst_samples import calls_up_to, worst_samples
from toolchain.spec.errors import CannotRunError, ProgramFaultError
from toolchain.spec.params import Lower
from toolchain.spec.stage_reports import Ports


def run(job: Job) -> None:
    params, program = job.params(Lower), job.inputs.get("skeleton.pte") or job.inputs["model.pte"]
    ports = job.read_optional_json("ports.json", Ports) or Ports()
    try:
        inputs = quantize_inputs(calls_up_to(job.inputs["inputs.samples"], _sample(job)), ports)
        calls = delegate_calls(program.read_bytes(), inputs)
    except (ProgramFaultError, CannotRunError):
        calls = {}
    blamed = first_bad_pass(lambda: lower(load_graph(job.inputs["graph.pt2"]), params), calls) if calls else None
    job.write_json("blame.json", blamed and blamed.bad_pass)
    if blamed:
        job.write("before-pass.txt", blamed.before.encode())
        job.write("after-pass.txt", blamed.after.encode())


def _sample(job: Job) -> int:
    """The worst sample, unless it needs the state that earlier calls have left."""
    if "reference.npz" not in job.inputs:
        return 0
    (worst, *_), _ = worst_samples(Outputs(job.inputs["expected.npz"]), Outputs(job.inputs["reference.npz"]))
    return worst if sum(1 for _ in calls_up_to(job.inputs["inputs.samples"], worst)) == 1 else 0
