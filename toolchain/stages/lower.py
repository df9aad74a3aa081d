"""lower: a graph to TOSA, and to a .pte whose delegates hold that TOSA.

For a TOSA target that .pte is the product. For the others it is a skeleton, into which `pack` puts compiled code.
"""

from toolchain.backends.table import BACKENDS
from toolchain.engine.job import Job
from toolchain.fx.crashing_pass import naming_the_pass
from toolchain.fx.graphs import load_graph
from toolchain.fx.lowering import lower
from toolchain.spec.params import Lower


def run(job: Job) -> None:
    params = job.params(Lower)
    with naming_the_pass(job):
        program, ports, report = lower(load_graph(job.inputs["graph.pt2"]), params)
    job.write("skeleton.pte" if BACKENDS[params.dialect.backend].compile else "model.pte", program.data)
    for number, tosa in enumerate(program.payloads):
        job.write(f"delegate-{number}.tosa", tosa)
    if ports is not None:
        job.write_json("ports.json", ports)
    job.write_json("lower.json", report)
