"""export: one case to its graph, its input samples and the float model's outputs for them."""

import itertools
import re
from pathlib import Path

import torch
from torch.export import ExportedProgram

from toolchain.engine.job import Job
from toolchain.engine.own_code import PACKAGE_FOLDER
from toolchain.engine.packages import is_installed
from toolchain.internals.trees import tree_leaves
from toolchain.spec.errors import UserError
from toolchain.spec.facts import Exported
from toolchain.spec.recipe import ExportCase
from toolchain.stages import graphs
from toolchain.stages.arrays import save_outputs
from toolchain.stages.models.kinds import open_model
from toolchain.stages.samples import copied, evaluate, read_samples, write_samples

_NARROW_FLOATS_WIDEST_FIRST = (torch.float16, torch.bfloat16)


def run(job: Job) -> None:
    params = job.params(ExportCase)
    path = Path(params.path).absolute()
    model = open_model(path, params.seed)
    if line := model.line(params.case):
        job.subject = (str(path), line)
    subject = model.subject(params.case)
    if subject.training:
        subject.module.train()

    # The model runs before it is traced: its own error is clearer than the tracer's account of it.
    outputs = list(evaluate(subject.module, [subject.inputs]))
    if not any(isinstance(output, torch.Tensor) for output in outputs[0]):
        raise UserError("the model returns no tensor, so there would be nothing to check")
    program = subject.exported or torch.export.export(subject.module, copied(subject.inputs), strict=True)

    write_samples(job.outputs / "inputs.samples", itertools.chain([subject.inputs], subject.held_out))
    if subject.calibration is not None:
        write_samples(job.outputs / "calibration.samples", subject.calibration)
    held_out = itertools.islice(read_samples(job.outputs / "inputs.samples"), 1, None)
    outputs += evaluate(subject.module, graphs.as_arguments(program, held_out))
    save_outputs(job.outputs / "float.npz", outputs)

    job.write_json("sources.json", _source_lines(program))
    facts = Exported(
        operators=graphs.operators(program.graph_module),
        code=program.graph_module.code,
        has_float_input=any(torch.is_tensor(leaf) and leaf.is_floating_point() for leaf in tree_leaves(subject.inputs)),
        narrowest_float=_narrowest_float(program),
        calibrated_on_example=subject.calibration is None,
    )
    job.write_json("export.json", facts)
    graphs.mark_origins(program)
    graphs.save_graph(program, job.outputs / "exported.pt2")


def _source_lines(program: ExportedProgram) -> dict[str, str]:
    """Kept apart from the graph, so that moving a line rebuilds nothing."""
    lines = {}
    for name, node in graphs.all_nodes(program.graph_module):
        for file, line in re.findall(r'File "(/[^"]+)", line (\d+)', node.meta.get("stack_trace") or ""):
            if not is_installed(file) and not Path(file).is_relative_to(PACKAGE_FOLDER):
                lines[name] = f"{file.removeprefix(f'{Path.cwd()}/')}:{line}"
    return lines


def _narrowest_float(program: ExportedProgram) -> str | None:
    values = tree_leaves([node.meta.get("val") for _, node in graphs.all_nodes(program.graph_module)])
    used = {value.dtype for value in values if isinstance(value, torch.Tensor)}
    narrow = [dtype for dtype in _NARROW_FLOATS_WIDEST_FIRST if dtype in used]
    return str(narrow[-1]).removeprefix("torch.") if narrow else None
