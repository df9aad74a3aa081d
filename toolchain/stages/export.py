"""export: one case to its graph, its input samples and the float model's outputs for them."""

from pathlib import Path

from toolchain.engine.job import Job
from toolchain.frontends.exporting import export_case
from toolchain.frontends.kinds import open_model
from toolchain.frontends.program_case import export_file
from toolchain.frontends.python_file import PythonFile
from toolchain.fx import outline
from toolchain.spec.params import ExportCase


def run(job: Job) -> None:
    params = job.params(ExportCase)
    path = Path(params.path).absolute()
    if path.suffix == ".pte":
        return export_file(job, path, None)
    job.view_of_code = "model"
    source_lines = outline.SourceLines(job.rank_of)
    model = open_model(path, params.seed)
    job.is_private = model.has_samples
    if line := model.line(params.case):
        job.subject = (str(path), line)
    if isinstance(model, PythonFile) and (case := model.case_of_a_file(params.case)) and case.file:
        source_lines.stop()
        return export_file(job, case.file, case)
    subject = model.subject(params.case)
    source_lines.stop()
    export_case(job, subject, source_lines)
