"""quantize: a float graph to a quantized one, and that graph's outputs."""

from toolchain.checks.outputs import save_outputs
from toolchain.data.samples import CaseSamples
from toolchain.engine.job import Job
from toolchain.fx.crashing_pass import naming_the_pass
from toolchain.fx.graphs import load_graph, save_graph
from toolchain.fx.quantization.quantizer import Quantizer
from toolchain.spec.params import Quantize


def run(job: Job) -> None:
    quantizer = Quantizer(load_graph(job.inputs["graph.pt2"]), job.params(Quantize), CaseSamples(job))
    with naming_the_pass(job):
        if quantizer.adapt():  # The `rewrite` check holds these outputs against the float model's.
            save_outputs(job.outputs / "adapted.npz", quantizer.outputs())
        quantizer.quantize_and_examine()
    save_outputs(job.outputs / "quantized.npz", quantizer.outputs())
    quantized, report = quantizer.finish()
    job.write_json("quantize.json", report)
    save_graph(quantized, job.outputs / "quantized.pt2")
