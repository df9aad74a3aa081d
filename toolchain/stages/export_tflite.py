"""export, for a .tflite by itself: seeded inputs, and what TFLite's reference kernels make of them."""

from pathlib import Path

from toolchain.engine.job import Job
from toolchain.frontends.program_file import Data, open_tflite
from toolchain.spec.params import ExportCase


def run(job: Job) -> None:
    open_tflite(Path(job.params(ExportCase).path)).export(job, Data())
