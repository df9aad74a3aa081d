"""list: a model file to its cases, so that planning never has to import it."""

from pathlib import Path

from toolchain.engine.job import Job
from toolchain.spec.params import ModelFile
from toolchain.spec.source_parsing import read_code
from toolchain.stages.models.kinds import open_model


def run(job: Job) -> None:
    file = job.params(ModelFile)
    job.view_of_code = "code"
    path = Path(file.path).absolute()
    listing = open_model(path, file.seed).listing()
    if path.suffix == ".py":
        listing = listing.with_lines(read_code(path.read_bytes(), "code").rank_of)
    job.write_json("listing.json", listing)
