"""Tells the kinds of model file apart."""

from pathlib import Path

from toolchain.frontends.exported_file import ExportedFile
from toolchain.frontends.python_file import PythonFile
from toolchain.frontends.source import ModelSource


def open_model(path: Path, seed: int) -> ModelSource:
    if path.suffix == ".pt2":
        return ExportedFile(path)
    if path.name.startswith("test_"):
        # It is imported late, or every model would depend on the harness and, through that, on all of Arm's passes.
        from toolchain.frontends.arm_tests.arm_test_file import ArmTestFile

        tests = ArmTestFile(path, seed)
        if tests.items or not {"CASES", "ModelUnderTest"} & vars(tests.module).keys():
            return tests
    return PythonFile(path)
