"""list, for a .tflite by itself."""

from pathlib import Path

from toolchain.engine.job import Job
from toolchain.frontends.program_file import open_tflite
from toolchain.spec.params import ModelFile


def run(job: Job) -> None:
    job.write_json("listing.json", open_tflite(Path(job.params(ModelFile).path)).listing())
