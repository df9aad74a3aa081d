"""A .pte, and a Case that names a .pte or a .tflite and gives it data."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from executorch.exir import schema

from toolchain.checks.arrays import as_arrays
from toolchain.checks.classes import scores_in
from toolchain.checks.outputs import Outputs
from toolchain.data.labels import class_numbers, flat, given_labels
from toolchain.data.reader import NEW_STREAM, Reader
from toolchain.data.samples import write_samples
from toolchain.data.signature import Signature
from toolchain.engine.job import Job
from toolchain.frontends.program_file import Data, Port, ProgramFile, Sample, npu_of, open_tflite, read
from toolchain.internals.pte import get_scalar_type
from toolchain.program import Program
from toolchain.spec.case import Case
from toolchain.spec.errors import DataError, UserError
from toolchain.spec.program_files import refuse_other_format
from toolchain.spec.stage_reports import Scores


def open_file(path: Path) -> ProgramFile:
    return _open_pte(path) if path.suffix == ".pte" else replace(open_tflite(path), kind="tflite case")


def export_file(job: Job, path: Path, case: Case | None) -> None:
    def write_inputs(samples: Any) -> None:
        write_samples(job.outputs / "inputs.samples", (tuple(map(torch.from_numpy, sample)) for sample in samples))

    file = open_file(path)
    file.export(job, _data(file, case) if case else Data(), write_inputs if file.kind == "pte" else None)


def _open_pte(path: Path) -> ProgramFile:
    refuse_other_format(data := read(path), path.name, ".pte")
    try:
        methods = Program(data).methods
        payloads = [payload for method in methods for payload in method.payloads]
        sides = [
            [method.values[index] for method in methods for index in method.inputs],
            [method.values[index] for method in methods for index in method.user_outputs(method.outputs)],
        ]
    except Exception:  # ExecuTorch's reader raises whatever it runs into.
        raise UserError(f"{path.name} is cut short or damaged; copy it again") from None
    if (backends := {delegate.id for method in methods for delegate in method.delegates}) != {"EthosUBackend"}:
        found = f"a delegate for {min(backends - {'EthosUBackend'})}" if backends else "no delegate"
        raise UserError(f"{path.name} has {found}; only programs for an Ethos-U are taken")
    for port in (port for side in sides for port in side):
        if not isinstance(port, schema.Tensor) or port.shape_dynamism != schema.TensorShapeDynamism.STATIC:
            raise UserError(f"{path.name} has an input or output with a dynamic shape, or one that is no tensor")
    inputs, outputs = ([_port(tensor) for tensor in side] for side in sides)
    return ProgramFile(data, "pte", inputs, outputs, npu_of(payloads, path.name))


def _port(tensor: schema.Tensor) -> Port:
    dtype = str(get_scalar_type(tensor.scalar_type)).removeprefix("torch.")
    return Port(dtype, tuple(tensor.sizes), 0 if dtype in ("int8", "uint8", "int16") else None)


def _data(file: ProgramFile, case: Case) -> Data:
    data = Data()

    def reader(ports: list[Port], prepare: Callable[..., Any] | None = None) -> Reader:
        example = tuple(np.zeros(port.shape, port.dtype) for port in ports)
        return Reader(Signature(example), (), prepare, data.warnings.append)

    def samples(reader: Reader, given: Any, name: str) -> list[Sample]:
        return [] if given is None else [as_arrays(one) for one in reader.samples(given, name) if one is not NEW_STREAM]

    example, of_held_out = samples(reader(file.inputs), case.inputs, "the inputs"), reader(file.inputs, case.prepare)
    held_out = samples(of_held_out, case.held_out, "the held-out data")
    if len(example) > 1:
        raise DataError(f"the inputs are {len(example)} samples; give one, and the others as held_out")
    data.samples = (example or held_out[:1]) + held_out
    if case.expected is not None:
        data.expected = samples(reader(file.outputs), case.expected, "the expected outputs")
        if held_out and len(data.expected) == len(held_out):
            data.samples, data.expected = held_out[:1] + held_out, data.expected[:1] + data.expected
        if len(data.expected) != len(data.samples):
            counts = f"{len(data.expected)} expected outputs for {len(held_out) or len(example)} samples"
            raise DataError(f"there are {counts}; give one for each held-out sample, or else for the inputs")
    labels = of_held_out.labels if case.labels is None else given_labels(case.labels)

    def numbered(outputs: Outputs) -> tuple[np.ndarray, Scores]:
        scores = scores_in(outputs, None, sum(len(flat(label)) for label in labels))
        return class_numbers(labels, outputs, scores, case.classes), scores

    if not any(label is not None for label in labels) and case.expect.min_top1 is not None:
        raise DataError("min_top1 is set, but there are no labels; give `labels` for the held-out data")
    data.labels = numbered if any(label is not None for label in labels) else None
    return data
