"""What a `file_dep` of a user's task asks for. A task may ship a program, so it gets only one that has passed."""

import os
from collections.abc import Iterable

import msgspec

from toolchain.config.workspace import BUILD
from toolchain.engine import files
from toolchain.engine.graph.step import declared_name
from toolchain.goals.verbs import for_file
from toolchain.pipeline import PIPELINE
from toolchain.spec.result import DATA_TO_ADD, NOT_MEASURED, Ending

_PROGRAMS = {name for stage in PIPELINE.between("quantize", "pack") for name in stage.shows}
_DEPTH_IN_A_TARGET, _DEPTH_IN_A_SWEEP = 5, 7


def selector_for(dependency: str) -> str | None:
    parts = _in_build(dependency).split("/")
    if len(parts) == _DEPTH_IN_A_TARGET and declared_name(parts[-1]) in _PROGRAMS:
        return ":".join(("test", *parts[1:-1]))
    return for_file("/".join(parts))


def why_withheld(dependencies: Iterable[str]) -> str | None:
    """A build also succeeds with an expected failure, or with a configuration of a sweep that fails."""
    for path in sorted(map(_in_build, dependencies)):
        folder, name = os.path.split(path)
        is_of_a_result = path.count("/") + 1 == (_DEPTH_IN_A_SWEEP if "/_sweep/" in path else _DEPTH_IN_A_TARGET)
        if is_of_a_result and declared_name(name) in _PROGRAMS and (obstacle := _obstacle_in(folder)):
            return f"{path} {obstacle}"
    return None


def _obstacle_in(folder: str) -> str | None:
    try:
        ending = msgspec.json.decode(files.read(f"{folder}/result.json") or b"", type=Ending)
    except (msgspec.DecodeError, UnicodeDecodeError):
        ending = Ending("unknown")
    if ending.verdict != "pass":
        return f"has not passed its test: its verdict is {ending.verdict}"
    return ending.unmeasured and f"is held back, since its accuracy {NOT_MEASURED}.{DATA_TO_ADD}"


def _in_build(path: str) -> str:
    """The path as build/..., however it was spelt and through whichever links. It is empty for a file elsewhere."""
    below = os.path.relpath(os.path.realpath(path), os.path.realpath(BUILD))
    return "" if below.startswith("../") else f"{BUILD}/{below}"
