"""reduce: an exported graph to a smaller model, which is written as source and exported as any other is."""

from typing import Any

import torch

from toolchain.data.samples import read_samples
from toolchain.engine.job import Job
from toolchain.frontends.exporting import export_case
from toolchain.frontends.source import LoadedCase
from toolchain.fx import graphs
from toolchain.fx.graph_source import GraphSource
from toolchain.spec.shrinking import Reduced, Reduction


def run(job: Job) -> None:
    source = source_of(job, job.params(Reduction))
    try:
        names: dict[str, Any] = {"torch": torch, "VALUES": source.own_values(), "__name__": __name__}
        exec(source.text(), names)
        export_case(job, LoadedCase(names["Model"]().eval(), names["inputs"]()))
    except (OSError, MemoryError):
        raise
    except Exception as error:  # Each operator has its own way to refuse sizes that do not fit.
        job.write_json("reduce.json", Reduced(problem=str(error).partition("\n")[0]))
    else:
        job.write_json("reduce.json", Reduced(source.layers, source.sizes))


def source_of(job: Job, reduction: Reduction) -> GraphSource:
    program = graphs.load_graph(job.inputs["exported.pt2"])
    return GraphSource(program, next(read_samples(job.inputs["inputs.samples"])), reduction)
