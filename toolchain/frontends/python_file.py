"""A Python model file: `CASES`, or `ModelUnderTest` and `ModelInputs` as ExecuTorch's aot_arm_compiler takes."""

import collections
import contextlib
import inspect
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from toolchain.data.labels import given_labels
from toolchain.data.reader import Reader
from toolchain.data.samples import copied
from toolchain.data.signature import Positional, Signature, split_arguments
from toolchain.frontends.exported_file import exported_case, load_program
from toolchain.frontends.methods import Methods
from toolchain.frontends.own_classes import register_dataclasses
from toolchain.frontends.program_case import open_file
from toolchain.frontends.source import Function, LoadedCase, import_file, refuse_torchscript, seed_everything
from toolchain.spec.case import Case
from toolchain.spec.errors import DataError, UserError, mistakes_in
from toolchain.spec.listing import ListedCase, Listing
from toolchain.spec.names import escape

_AOT_NAMES = {
    "calibration": "CalibrationInputs",
    "held_out": "HeldOutInputs",
    "labels": "HeldOutLabels",
    "prepare": "PrepareSample",
    "metric": "HeldOutMetric",
    "quantization": "ModelQuantization",
}


class PythonFile:
    def __init__(self, path: Path) -> None:
        seed_everything(0)
        self._path = path
        self._module = import_file(path)
        self._cases = {escape(name): case for name, case in _cases_of(self._module).items()}
        self.has_samples = any(case.has_samples for case in self._cases.values())

    def listing(self) -> Listing:
        files = {name: open_file(case.file) for name, case in self._cases.items() if case.file}
        cases = [
            ListedCase(
                name,
                self.line(name),
                case.targets,
                case.expect,
                case.on,
                case.choices,
                without_rules=case.without_rules,
                has_metric=case.metric is not None,
                methods=case.methods,
                has_samples=case.has_samples,
                channels_last=case.channels_last,
                kind=files[name].kind if name in files else "graph",
                npu=files[name].npu if name in files else None,
            )
            for name, case in self._cases.items()
        ]
        return Listing(slow=bool(getattr(self._module, "SLOW", False)), cases=tuple(cases))

    def line(self, case: str) -> int | None:
        file, line = self._cases[case].defined_at
        return line if file == str(self._path) else None

    def case_of_a_file(self, case: str) -> Case | None:
        if self._cases[case].file is None:
            return None
        self._seed(case)
        return self._cases[case]

    def subject(self, case: str) -> LoadedCase:
        chosen = self._cases[case]
        subject, reader = self._opened(case)
        wants_top1 = any(
            one.max_top1_drop is not None or one.min_top1 is not None for one in (chosen.expect, *chosen.on.values())
        )
        found: list[Any] = []
        found_in_calibration: list[Any] = []

        def calibration() -> Iterator[Any]:
            yield from reader.samples(chosen.calibration, "the calibration data")
            found_in_calibration[:] = _own_labels(reader) or ()

        def held_out() -> Iterator[Any]:
            if chosen.held_out is not None:
                yield from reader.samples(chosen.held_out, "the held-out data")
                found[:] = _labels(chosen, reader) or ()
            elif chosen.labels is not None:
                raise DataError("there are labels, but no held-out data for them to describe")

        subject.held_out, subject.needs_labels = held_out(), wants_top1
        if chosen.calibration is not None:
            subject.calibration = calibration()
        if wants_top1 or chosen.metric is None:  # A metric's labels may be boxes or words.
            subject.labels = lambda: found or None
            subject.calibration_labels = lambda: found_in_calibration or None
        return subject

    def metric(self, case: str) -> Callable[[list[Any]], Any]:
        """The case's metric, as a function of the held-out outputs alone."""
        chosen = self._cases[case]
        if chosen.labels is None:
            _, reader = self._opened(case)
            collections.deque(reader.samples(chosen.held_out, "the held-out data"), maxlen=0)
            labels = _labels(chosen, reader)
        else:
            self._seed(case)
            labels = given_labels(chosen.labels)
        return lambda outputs: chosen.metric(outputs, labels)  # type: ignore[misc]

    def _seed(self, case: str) -> None:
        """Seeds a case by its name, so that adding, removing or editing a case never changes the values of another."""
        seed = self._cases[case].seed
        seed_everything(zlib.crc32(case.encode()) if seed is None else seed)

    def _opened(self, case: str) -> tuple[LoadedCase, Reader]:
        chosen = self._cases[case]
        self._seed(case)
        with mistakes_in("data"):
            inputs = chosen.inputs() if callable(chosen.inputs) else chosen.inputs
        with mistakes_in("code"):
            model = _made(chosen.model)
        if chosen.methods:
            refuse_torchscript(model)
            model = Methods(model, chosen.methods).eval()
            register_dataclasses(inputs)
            signature = Signature(model.in_order(inputs))
            model.find_state(*signature.example)
            subject = LoadedCase(model, signature.example)
        elif isinstance(model, torch.export.ExportedProgram):
            subject, signature = exported_case(model, inputs)
        elif inputs is None:
            raise DataError("a Case needs inputs, unless its model is an exported program that holds them")
        else:
            refuse_torchscript(model)
            register_dataclasses(inputs)
            signature = Signature(inputs, model.function if isinstance(model, Function) else model.forward)
            if isinstance(model, Function):
                with contextlib.suppress(Exception):  # The first real call reports it.
                    model.adopt_networks(*split_arguments(copied(signature.example), signature.keywords))
            # What torch.export gave was put in its mode before it was exported, and refuses to be again.
            with contextlib.suppress(NotImplementedError):
                model.eval()
            subject = LoadedCase(
                Positional(model, signature.keywords) if signature.keywords else model, signature.example
            )
        subject.classes, subject.feedback = chosen.classes, tuple(chosen.feedback.items())
        fed_inputs = chosen.feedback.values()
        return subject, Reader(signature, fed_inputs, chosen.prepare, subject.warnings.append, chosen.calibration)


def _own_labels(reader: Reader) -> list[Any] | None:
    return reader.labels if any(label is not None for label in reader.labels) else None


def _labels(chosen: Case, reader: Reader) -> list[Any] | None:
    """The labels given apart, which for `Streams` may be one for each, or else those that came with the samples."""
    if chosen.labels is None:
        return _own_labels(reader)
    labels = given_labels(chosen.labels)
    if len(labels) != len(reader.stream_ends):
        return labels
    at_ends = dict(zip(reader.stream_ends, labels, strict=True))
    return [at_ends.get(number) for number in range(len(reader.labels))]


def _cases_of(module: ModuleType) -> Mapping[str, Case]:
    names = vars(module)
    if "CASES" in names:
        cases = names["CASES"]
        if not isinstance(cases, Mapping) or not cases:
            raise UserError("CASES must be a dict of at least one name and its Case")
        for name, case in cases.items():
            if not isinstance(name, str) or not name or not isinstance(case, Case):
                raise UserError(f"CASES maps names to Case objects, but has {name!r}: {type(case).__name__}")
        return cases
    if "ModelUnderTest" not in names:
        raise UserError("defines neither CASES nor ModelUnderTest; a helper module's name must start with _")
    if "ModelInputs" not in names:
        raise UserError("defines ModelUnderTest but no ModelInputs")
    data: dict[str, Any] = {option: names.get(name) for option, name in _AOT_NAMES.items()}
    return {"default": Case(names["ModelUnderTest"], names["ModelInputs"], **data)}


def _made(model: Any) -> Any:
    """A module, or an exported program."""
    if isinstance(model, str | os.PathLike):
        return load_program(Path(model))
    if isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        return model
    refuse_torchscript(model)
    if not _makes_a_module(model):
        return Function(model)
    made = model()
    if not isinstance(made, torch.nn.Module | torch.export.ExportedProgram):
        raise UserError(f"a function without parameters must make a torch.nn.Module, not {type(made).__name__}")
    return made


def _makes_a_module(model: Any) -> bool:
    if inspect.isclass(model):
        return True
    try:
        parameters = inspect.signature(model).parameters.values()
    except ValueError:  # Built into torch, such as torch.div.
        return False
    return all(
        parameter.default is not parameter.empty or parameter.kind == parameter.VAR_KEYWORD for parameter in parameters
    )
