"""list: a model file to its cases, so that planning never has to import it."""

from pathlib import Path

from toolchain.engine.job import Job
from toolchain.spec.params import ModelFile
from toolchain.stages.models.kinds import open_model


def run(job: Job) -> None:
    file = job.params(ModelFile)
    job.view_of_code = "code"
    listing = open_model(Path(file.path).absolute(), file.seed).listing()
    job.write_json("listing.json", listing.with_lines(lambda line: job.rank_of(file.path, line)))
