"""Exports a loaded case, and writes its graph, its samples and the float model's outputs."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from toolchain.checks.arrays import as_arrays
from toolchain.data.calls import Call, Feedback
from toolchain.data.fitting import describe
from toolchain.data.samples import copied, evaluate
from toolchain.engine.job import Job
from toolchain.frontends.assignments import Assignments
from toolchain.frontends.case_data import CaseData
from toolchain.frontends.methods import Methods
from toolchain.frontends.own_classes import flatten_own_classes, register_dataclasses
from toolchain.frontends.source import LoadedCase, refuse_torchscript
from toolchain.fx import graphs, outline, output_kinds
from toolchain.internals.speedups import tracing
from toolchain.internals.trees import leaf_names, tree_leaves, tree_structure, tree_unflatten
from toolchain.spec.errors import DataError, UserError
from toolchain.spec.stage_reports import Exported, Scores

_NARROW_FLOATS_WIDEST_FIRST = (torch.float16, torch.bfloat16)
_PLAIN_OUTPUTS = (torch.Tensor, int, float, str, type(None))


def export_case(job: Job, subject: LoadedCase, source_lines: outline.SourceLines | None = None) -> None:
    if subject.training:
        subject.module.train()

    # The model runs before it is traced: its own error is clearer than the tracer's account of it.
    assignments = Assignments(subject.module)
    outputs = _first_outputs(subject)
    if subject.has_streams and (_assigns_buffers(subject, assignments) or isinstance(subject.module, Methods)):
        program = torch.export.export(subject.module, copied(subject.inputs), strict=False)
    else:
        program = subject.exported or _traced(subject)
    if subject.has_streams:
        assignments.undo()

    state = list(graphs.state_buffers(program)) if subject.has_streams else []
    feedback = _checked_feedback(subject, outputs[0]) if subject.feedback else ()
    data = CaseData(job, subject, feedback, has_state=bool(state or feedback))
    if outputs:
        data.save_float_outputs(outputs[0])
    indices = output_kinds.index_outputs(program)
    scores = data.save_labels(indices.get(0), output_kinds.class_axis(program)) if outputs else Scores()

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
        output_names=_output_names(program, outputs),
        state_buffers=tuple(state),
        feedback=feedback,
        stream_lengths=data.stream_lengths(),
        index_outputs=tuple(indices),
        scores=scores,
        has_own_held_out=data.has_own_held_out,
        unseen_samples=data.count_unseen(),
        warnings=tuple(dict.fromkeys(subject.warnings)),
    )
    job.write_json("export.json", facts)
    graphs.mark_origins(program)
    flatten_own_classes(program)
    graphs.save_graph(program, job.outputs / "exported.pt2")


def _traced(subject: LoadedCase) -> ExportedProgram:
    """Strict export comes first, since ExecuTorch's own tools use it. The other kind takes more of Python."""
    try:
        return tracing.export(subject.module, copied(subject.inputs))
    except Exception:
        if subject.has_streams:  # One of ExecuTorch's tests must end as it does in their harness.
            with contextlib.suppress(Exception):
                return torch.export.export(subject.module, copied(subject.inputs), strict=False)
        refuse_torchscript(*subject.module.modules())
        raise


def _first_outputs(subject: LoadedCase) -> list[list[Any]]:
    try:
        outputs = list(
            evaluate(subject.module, tree_structure((subject.inputs, {})), [Call(tree_leaves(subject.inputs))])
        )
    except RuntimeError:
        if subject.is_compared:
            raise
        return []
    if register_dataclasses(outputs[0]):
        outputs = [tree_leaves(outputs[0])]
    if foreign := [output for output in outputs[0] if not isinstance(output, _PLAIN_OUTPUTS)]:
        advice = "return its tensors in a tuple, a dict or a dataclass, or turn off the option that asks for it"
        raise UserError(f"export cannot take apart the {type(foreign[0]).__name__} that the model returns; {advice}")
    if not any(isinstance(output, torch.Tensor) for output in outputs[0]):
        raise UserError("the model returns no tensor, so there would be nothing to check")
    return outputs


def _assigns_buffers(subject: LoadedCase, assignments: Assignments) -> bool:
    """Any other attribute may serve as a cache or a record, but must not change what the next call gives."""
    buffers, others = assignments.undo()
    if others:
        first = _first_outputs(subject)[0]
        second = _first_outputs(subject)[0]
        assignments.undo()
        if not all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(as_arrays(first), as_arrays(second), strict=True)
        ):
            raise UserError(
                f"the model keeps state in {others[0]}, which export drops; make it a buffer with register_buffer"
            )
    return bool(buffers)


def _checked_feedback(subject: LoadedCase, outputs: list[Any]) -> Feedback:
    inputs = tree_leaves(subject.inputs)
    for output, position in subject.feedback:
        if output >= len(outputs) or position >= len(inputs):
            has = f"{len(outputs)} outputs and {len(inputs)} inputs"
            raise DataError(f"feedback names output {output} and input {position}, but the model has {has}, from 0")
        given, taken = describe(outputs[output]), describe(inputs[position])
        if given != taken or not torch.is_tensor(outputs[output]):
            raise DataError(f"output {output} is {given}, so it cannot feed input {position}, which is {taken}")
    return subject.feedback


def _output_names(program: ExportedProgram, outputs: list[list[Any]]) -> tuple[str, ...]:
    """An output that is None has no position among the arrays, and so no name."""
    names = leaf_names(tree_unflatten(outputs[0], program.call_spec.out_spec)) if outputs else []
    return tuple(name for name, value in zip(names, outputs[0], strict=True) if value is not None) if any(names) else ()


def _narrowest_float(program: ExportedProgram) -> str | None:
    values = tree_leaves([node.meta.get("val") for _, node in graphs.all_nodes(program.graph_module)])
    used = {value.dtype for value in values if isinstance(value, torch.Tensor)}
    narrow = [dtype for dtype in _NARROW_FLOATS_WIDEST_FIRST if dtype in used]
    return str(narrow[-1]).removeprefix("torch.") if narrow else None
