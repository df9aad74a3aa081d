"""An installation from pyproject.toml alone gets the versions whose private names and faults we know."""

import importlib.metadata
import tomllib

import pytest
from packaging.requirements import Requirement
from support.space import REPOSITORY


@pytest.mark.parametrize("package", ["torch", "torchao", "executorch", "ethos-u-vela", "tosa-tools"])
def test_it_is_pinned_by_us_or_by_executorch(package):
    ours = list(map(Requirement, tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]))
    extras = next(requirement.extras for requirement in ours if requirement.name == "executorch")
    theirs = [
        requirement
        for requirement in map(Requirement, importlib.metadata.requires("executorch"))
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras)
    ]
    pins = {f"{requirement.name}{requirement.specifier}" for requirement in ours + theirs}
    locked = [line for line in (REPOSITORY / "requirements.txt").read_text().split() if line.startswith(f"{package}==")]
    assert len(locked) == 1 and locked[0] in pins
