"""score: each version's held-out outputs to a figure, by the case's own metric."""

import math
from itertools import islice
from pathlib import Path

import torch

from toolchain.checks.outputs import Outputs
from toolchain.engine.job import Job
from toolchain.frontends.python_file import PythonFile
from toolchain.spec.errors import DataError, mistakes_in
from toolchain.spec.params import ExportCase


def run(job: Job) -> None:
    params = job.params(ExportCase)
    metric, scores = PythonFile(Path(params.path).absolute()).metric(params.case), {}
    for version in ("float", "quantized", "reference", "compiled"):
        if path := job.inputs.get(f"{version}.npz"):
            samples = [tuple(map(torch.from_numpy, arrays)) for arrays in islice(Outputs(path).samples(), 1, None)]
            with mistakes_in("code"):
                scores[version] = float(metric([sample[0] if len(sample) == 1 else sample for sample in samples]))
            if not math.isfinite(scores[version]):
                raise DataError(f"the metric gives {scores[version]} for the {version} model")
    job.write_json("score.json", scores)
