"""list: a model file to its cases, so that planning never has to import it."""

from pathlib import Path

from toolchain.engine.job import Job
from toolchain.frontends.kinds import open_model
from toolchain.frontends.program_case import open_file
from toolchain.spec.errors import UserError, suggestion
from toolchain.spec.params import ModelFile


def run(job: Job) -> None:
    file = job.params(ModelFile)
    job.view_of_code = "code"
    if file.path.endswith(".pte"):
        job.write_json("listing.json", open_file(Path(file.path)).listing())
        return
    model = open_model(Path(file.path).absolute(), file.seed)
    listing, job.is_private = model.listing(), model.has_samples
    if left_out := {name for case in listing.cases for name in case.without_rules}:
        from toolchain.catalog import RULES  # Only such a listing depends on what the rules import.

        for name in sorted(left_out - (known := {rule.name for rule in RULES})):
            raise UserError(f"without_rules names {name}, which is no rule.{suggestion(name, known)}")
    job.write_json("listing.json", listing.with_lines(lambda line: job.rank_of(file.path, line)))
