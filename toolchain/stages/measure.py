"""measure: the accuracy of one way to quantize a model. It saves no graph, and so is far quicker than `quantize`."""

from toolchain.checks.outputs import Outputs
from toolchain.data.samples import CaseSamples
from toolchain.engine.job import Job
from toolchain.fx.graphs import load_graph
from toolchain.search.measuring import measure
from toolchain.spec.params import Measure
from toolchain.spec.stage_reports import Exported


def run(job: Job) -> None:
    program, exported = load_graph(job.inputs["graph.pt2"]), job.read_json("export.json", Exported)
    wanted = Outputs(job.inputs["float.npz"])
    job.write_json("measured.json", measure(program, job.params(Measure), CaseSamples(job), wanted, exported))
