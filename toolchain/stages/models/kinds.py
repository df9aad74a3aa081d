"""Tells the kinds of model file apart."""

from pathlib import Path

from toolchain.stages.models.exported_file import ExportedFile
from toolchain.stages.models.python_file import PythonFile
from toolchain.stages.models.source import ModelSource


def open_model(path: Path) -> ModelSource:
    if path.suffix == ".pt2":
        return ExportedFile(path)
    return PythonFile(path)
