"""What `list` and `export` make of a .tflite or a .pte, whichever it is. It needs no torch."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toolchain import ethosu
from toolchain.checks.classes import scores_in
from toolchain.checks.outputs import Outputs, save_outputs
from toolchain.engine.job import Job
from toolchain.spec.errors import CannotRunError, DataError, UserError
from toolchain.spec.listing import ListedCase, Listing
from toolchain.spec.program_files import Kind
from toolchain.spec.stage_reports import Exported, Layer, Scores
from toolchain.tflite.file import TfliteFile
from toolchain.tflite.reference import Reference

Sample = list[np.ndarray]
# Noise over the whole range drives many networks to one answer, so the seeded samples have several strengths.
_STRENGTHS = (0.3, 1.0, 0.1, 0.03)


class Port(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    zero_point: int | None = None
    """It is None for integers that stand for themselves, such as tokens."""

    def seeded(self, strength: float, chance: np.random.Generator) -> np.ndarray:
        noise = chance.standard_normal(self.shape)
        if "float" in self.dtype:
            return np.asarray(noise * strength * 3, self.dtype)
        if self.zero_point is None:
            return np.asarray(noise > 0, self.dtype)
        limits = np.iinfo(self.dtype)
        levels = self.zero_point + noise * strength * (limits.max - limits.min) / 2
        return np.asarray(levels.round().clip(limits.min, limits.max), self.dtype)


@dataclass
class Data:
    """The first sample is the example, and the others are held out."""

    samples: list[Sample] = field(default_factory=list)
    expected: list[Sample] | None = None
    labels: Callable[[Outputs], tuple[np.ndarray, Scores]] | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass
class ProgramFile:
    data: bytes
    kind: Kind
    inputs: list[Port]
    outputs: list[Port]
    npu: str | None
    """The NPU that it was compiled for, if it has been."""
    layers: tuple[Layer, ...] = ()
    output_layers: tuple[str, ...] = ()

    def listing(self) -> Listing:
        return Listing(cases=(ListedCase("default", kind=self.kind, npu=self.npu),))

    def export(self, job: Job, data: Data, write_inputs: Callable[[Iterable[Sample]], None] | None = None) -> None:
        chance = np.random.default_rng(0)
        samples = data.samples or [[port.seeded(strength, chance) for port in self.inputs] for strength in _STRENGTHS]
        (write_inputs or (lambda given: save_outputs(job.outputs / "inputs.npz", given)))(samples)
        expected: Iterable[Sample] | None = data.expected
        if expected is None and self.npu is None:
            try:
                expected = job.counting(map(Reference(self.data), samples), len(samples), "samples on TFLite's kernels")
            except CannotRunError as error:
                raise UserError(str(error)) from None
        # Without a reference, zeros still tell the labels which shapes the outputs have.
        file: Any = io.BytesIO() if expected is None else job.outputs / "float.npz"
        save_outputs(file, expected or ([np.zeros(port.shape) for port in self.outputs] for _ in samples))
        outputs = Outputs(io.BytesIO(file.getvalue()) if expected is None else file)
        scores = scores_in(outputs, None, None)
        if data.labels:
            numbers, scores = data.labels(outputs)
            np.save(job.outputs / "labels.npy", numbers)
        operators = tuple(sorted({layer.operator for layer in self.layers} - {"input"}))
        facts: dict[str, Any] = {"scores": scores, "warnings": tuple(data.warnings)}
        facts |= {"unseen_samples": max(0, len(data.samples) - 1), "has_expected_outputs": data.expected is not None}
        job.write_json(
            "export.json", Exported(operators, "", False, None, False, self.layers, self.output_layers, **facts)
        )
        job.write_json("sources.json", {})
        job.write("source.bin", self.data)


def read(path: Path) -> bytes:
    if not path.is_file():
        raise DataError(f"there is no file {path}; paths start at the workspace")
    return path.read_bytes()


def npu_of(payloads: Sequence[bytes], name: str) -> str | None:
    try:
        return next(iter({ethosu.read_payload(payload).accelerator for payload in payloads}), None)
    except ethosu.SimulatorError as error:
        raise UserError(f"{name}: its code for the NPU cannot be read: {error}") from None


def open_tflite(path: Path) -> ProgramFile:
    file = TfliteFile(read(path), path.name)
    file.refuse_unfit()
    inputs, outputs = (
        [Port(one.dtype, one.shape, one.zero_point if one.scale else None) for one in side]
        for side in (file.inputs, file.outputs)
    )
    makers = {tensor: tensor.name for tensor in file.inputs} | {
        tensor: operator.name for operator in file.operators for tensor in operator.outputs
    }
    layers = [Layer(tensor.name, "input") for tensor in file.inputs]
    layers += (
        Layer(one.name, one.title, "", tuple(makers[tensor] for tensor in one.varying_inputs if tensor in makers))
        for one in file.operators
    )
    npu = npu_of([operator.payload() for operator in file.on_the_npu], path.name)
    ends = tuple(makers.get(tensor, "") for tensor in file.outputs)
    return ProgramFile(file.data, "tflite", inputs, outputs, npu, tuple(layers), ends)
