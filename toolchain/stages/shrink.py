"""shrink: the smallest model that was found, as a model file and as a script for a bug report."""

import io

import msgspec
import torch

from toolchain.backends.table import BACKENDS
from toolchain.config.templating import Templates
from toolchain.engine.job import Job
from toolchain.spec.params import CONFIG_MAKERS, Compile
from toolchain.spec.shrinking import Shrunk
from toolchain.stages.reduce import source_of


def run(job: Job) -> None:
    shrunk = job.params(Shrunk)
    source, build = source_of(job, shrunk.reduction), shrunk.build
    sources = {name: path.read_bytes() for name, path in job.inputs.items() if name.endswith(".j2")}
    context = {
        "shrunk": shrunk,
        "source": source.text(),
        "expectations": msgspec.to_builtins(shrunk.expect),
        "rules": build.quantize.rules if build.quantize else (),
        "config_makers": CONFIG_MAKERS,
        "quantizer": BACKENDS[build.lower.dialect.backend].quantizer,
        "compile": build.compile or Compile(build.lower.dialect),
    }
    templates = Templates("templates/shrink/", sources, {"literal": repr})
    for name in ("model.py", "repro.py"):
        job.write(name, templates.render(f"{name}.j2", context))
    if shrunk.reduction.own_weights:
        buffer = io.BytesIO()
        torch.save(source.own_values(), buffer)
        job.write("values.pt", buffer.getvalue())
    job.write_json("shrink.json", source.layers)
