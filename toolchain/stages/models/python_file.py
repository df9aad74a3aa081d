"""A Python model file: `CASES`, or `ModelUnderTest` and `ModelInputs` as ExecuTorch's aot_arm_compiler takes."""

import inspect
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from toolchain.spec.case import Case
from toolchain.spec.errors import DataError, UserError, mistakes_in
from toolchain.spec.listing import ListedCase, Listing
from toolchain.spec.names import escape
from toolchain.stages.models.data import labels_of, many_samples, one_sample
from toolchain.stages.models.source import Function, LoadedCase, import_file, seed_everything

_AOT_NAMES = {
    "calibration": "CalibrationInputs",
    "held_out": "HeldOutInputs",
    "labels": "HeldOutLabels",
    "metric": "HeldOutMetric",
    "quantization": "ModelQuantization",
}


class PythonFile:
    def __init__(self, path: Path) -> None:
        seed_everything(0)
        self._path = path
        self._module = import_file(path)
        self._cases = {escape(name): case for name, case in _cases_of(self._module).items()}

    def listing(self) -> Listing:
        cases = [
            ListedCase(
                name,
                self.line(name),
                case.targets,
                case.expect,
                case.on,
                case.choices,
                has_metric=case.metric is not None,
            )
            for name, case in self._cases.items()
        ]
        return Listing(slow=bool(getattr(self._module, "SLOW", False)), cases=tuple(cases))

    def line(self, case: str) -> int | None:
        file, line = self._cases[case].defined_at
        return line if file == str(self._path) else None

    def subject(self, case: str) -> LoadedCase:
        chosen = self._cases[case]
        # By its name, so that adding, removing or editing a case never changes the values of another.
        seed_everything(zlib.crc32(case.encode()) if chosen.seed is None else chosen.seed)
        inputs = one_sample(chosen.inputs)
        with mistakes_in("code"):
            subject = LoadedCase(_as_module(chosen.model).eval(), inputs)
        if chosen.calibration is not None:
            subject.calibration = many_samples(
                chosen.calibration, inputs, "the calibration data", subject.warnings.append
            )
        if chosen.held_out is not None:
            subject.held_out = many_samples(chosen.held_out, inputs, "the held-out data", subject.warnings.append)
        wants_top1 = any(one.max_top1_drop is not None for one in (chosen.expect, *chosen.on.values()))
        # A metric's labels may be boxes or words.
        subject.labels = labels_of(chosen.labels, chosen.held_out) if wants_top1 or chosen.metric is None else None
        if subject.labels is None and wants_top1:
            raise DataError("max_top1_drop is set, but there are no labels; give `labels` for the held-out data")
        return subject

    def metric(self, case: str) -> Callable[[list[Any]], Any]:
        """The case's metric, as a function of the held-out outputs alone."""
        chosen = self._cases[case]
        seed_everything(zlib.crc32(case.encode()) if chosen.seed is None else chosen.seed)
        with mistakes_in("data"):
            labels = chosen.labels() if callable(chosen.labels) else chosen.labels
            if labels is None or isinstance(labels, str | os.PathLike):
                labels = labels_of(labels, chosen.held_out)
            elif isinstance(labels, Iterator):
                labels = list(labels)
        return lambda outputs: chosen.metric(outputs, labels)  # type: ignore[misc]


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
    data = {option: names.get(name) for option, name in _AOT_NAMES.items()}
    return {"default": Case(names["ModelUnderTest"], names["ModelInputs"], **data)}


def _as_module(model: Any) -> torch.nn.Module:
    if isinstance(model, torch.nn.Module):
        return model
    if not _makes_a_module(model):
        return Function(model)
    module = model()
    if not isinstance(module, torch.nn.Module):
        raise UserError(f"a function without parameters must make a torch.nn.Module, not {type(module).__name__}")
    return module


def _makes_a_module(model: Any) -> bool:
    if inspect.isclass(model):
        return True
    try:
        parameters = inspect.signature(model).parameters.values()
    except ValueError:  # Built into torch, such as torch.div.
        return False
    return all(one.default is not one.empty or one.kind == one.VAR_KEYWORD for one in parameters)
