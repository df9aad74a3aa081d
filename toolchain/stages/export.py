"""export: one case to its graph, its input samples and the float model's outputs for them."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from toolchain.checks.arrays import as_arrays, save_outputs, top_classes
from toolchain.engine.job import Job
from toolchain.internals.speedups import tracing
from toolchain.internals.trees import tree_leaves
from toolchain.spec.errors import DataError, UserError
from toolchain.spec.params import ExportCase
from toolchain.spec.stage_reports import Exported
from toolchain.stages.common import graphs, outline
from toolchain.stages.common.samples import copied, evaluate, read_with_progress, write_samples
from toolchain.stages.models.kinds import open_model
from toolchain.stages.models.source import LoadedCase

_NARROW_FLOATS_WIDEST_FIRST = (torch.float16, torch.bfloat16)


def run(job: Job) -> None:
    params = job.params(ExportCase)
    path = Path(params.path).absolute()
    job.view_of_code = "model"
    source_lines = outline.SourceLines(job.rank_of)
    model = open_model(path, params.seed)
    if line := model.line(params.case):
        job.subject = (str(path), line)
    subject = model.subject(params.case)
    source_lines.stop()
    export_case(job, subject, source_lines)


def export_case(job: Job, subject: LoadedCase, source_lines: outline.SourceLines | None = None) -> None:
    if subject.training:
        subject.module.train()

    # The model runs before it is traced: its own error is clearer than the tracer's account of it.
    outputs = _first_outputs(subject)
    program = subject.exported or tracing.export(subject.module, copied(subject.inputs))

    write_samples(job.outputs / "inputs.samples", itertools.chain([subject.inputs], subject.held_out))
    if subject.calibration is not None:
        write_samples(job.outputs / "calibration.samples", subject.calibration)
    held_out = itertools.islice(read_with_progress(job, job.outputs / "inputs.samples"), 1, None)
    outputs += evaluate(subject.module, graphs.as_arguments(program, held_out))
    if outputs:
        save_outputs(job.outputs / "float.npz", outputs)
    if subject.labels is not None:
        _save_labels(subject.labels, outputs[1:], job)

    if source_lines:
        job.write_json("sources.json", source_lines.of(program, subject.module))
    layers = outline.layers(program)
    facts = Exported(
        operators=graphs.operators(program.graph_module),
        code=program.graph_module.code,
        has_float_input=any(torch.is_tensor(leaf) and leaf.is_floating_point() for leaf in tree_leaves(subject.inputs)),
        narrowest_float=_narrowest_float(program),
        calibrated_on_example=subject.calibration is None,
        layers=layers,
        output_layers=outline.output_layers(program, layers),
        non_finite_weights=graphs.non_finite_weights(program),
        warnings=tuple(dict.fromkeys(subject.warnings)),
    )
    job.write_json("export.json", facts)
    graphs.mark_origins(program)
    graphs.save_graph(program, job.outputs / "exported.pt2")


def _first_outputs(subject: LoadedCase) -> list[list[Any]]:
    try:
        outputs = list(evaluate(subject.module, [subject.inputs]))
    except RuntimeError:
        if subject.is_compared:
            raise
        return []
    if not any(isinstance(output, torch.Tensor) for output in outputs[0]):
        raise UserError("the model returns no tensor, so there would be nothing to check")
    return outputs


def _save_labels(labels: np.ndarray, held_out: list[list[Any]], job: Job) -> None:
    if not held_out:
        raise DataError("there are labels, but no held-out data for them to describe")
    predictions = top_classes([as_arrays(outputs) for outputs in held_out])
    if len(labels) != len(predictions):
        raise DataError(f"there are {len(labels)} labels for the {len(predictions)} predictions on the held-out data")
    classes = np.atleast_2d(as_arrays(held_out[0])[0]).shape[1]
    if len(wrong := np.flatnonzero((labels < 0) | (labels >= classes))):
        raise DataError(
            f"label {wrong[0]} is {labels[wrong[0]]}, but the model's first output scores {classes} classes, "
            f"from 0 to {classes - 1}; {len(wrong)} of the {len(labels)} labels lie outside"
        )
    np.save(job.outputs / "labels.npy", labels.astype(np.int64))


def _narrowest_float(program: ExportedProgram) -> str | None:
    values = tree_leaves([node.meta.get("val") for _, node in graphs.all_nodes(program.graph_module)])
    used = {value.dtype for value in values if isinstance(value, torch.Tensor)}
    narrow = [dtype for dtype in _NARROW_FLOATS_WIDEST_FIRST if dtype in used]
    return str(narrow[-1]).removeprefix("torch.") if narrow else None
