"""diagnose, for a .tflite: the first layer whose compiled code differs from TFLite's reference kernels."""

import numpy as np

from toolchain.checks.outputs import Outputs
from toolchain.engine.job import Job
from toolchain.search.bad_tflite_layer import first_bad_layer
from toolchain.spec.diagnosis import Diagnose, LayerErrors
from toolchain.spec.result import VERDICT_FILE, Result
from toolchain.tflite.file import TfliteFile
from toolchain.vela.options import write_vela_ini


def run(job: Job) -> None:
    params, bad_layer = job.params(Diagnose).compile, None
    if params and job.read_json(VERDICT_FILE, Result).blame == "compiler":
        write_vela_ini(job, params)
        bad_layer = first_bad_layer(TfliteFile(job.inputs["source.bin"].read_bytes()), params, _differing_sample(job))
    job.write_json("layers.json", LayerErrors({}, bad_layer))


def _differing_sample(job: Job) -> list[np.ndarray]:
    inputs = Outputs(job.inputs["inputs.npz"])
    if "compiled.npz" not in job.inputs:
        return inputs.example
    rows = zip(
        inputs.samples(), *(Outputs(job.inputs[name]).samples() for name in ("float.npz", "compiled.npz")), strict=True
    )
    return next((sample for sample, *sides in rows if not all(map(np.array_equal, *sides))), inputs.example)
