"""Writes random programs into a workspace, each as a case for one of five NPUs."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from scripts.programs.generator import Program

_NPUS = {"u55-32": "u55", "u55-64": "u55", "u55-128": "u55", "u65-256": "u65", "u85-128": "u85"}
_CASES_IN_A_FILE = 20
_HEADER = """import torch
from torch import nn
from torch.nn import functional as F

from toolchain import Case, Quantization

# Neither is a fault of lowering or of the compiler, and the first would take the blame ahead of one.
WAIVE = {"quantization": "the weights are random", "placement": "it is counted apart"}
CASES = {}
"""
_CASE = """

{source}

CASES["p{seed}"] = Case(
    P{seed},
    lambda: torch.randn{shape},
    quantization=Quantization("{precision}"),
    targets="npu-{npu}",
    waive=WAIVE,
)
"""


def write_programs(root: Path, seeds: Sequence[int], *, rewrites: bool = True) -> None:
    for npu, parent in _NPUS.items():
        settings = f'extends = "{parent}"\nrewrites = {str(rewrites).lower()}\nethos_u.accelerator = "ethos-{npu}"\n'
        (root / f"targets/npu-{npu}.toml").write_text(settings)
    for old in root.glob("models/programs_*.py"):
        old.unlink()
    with warnings.catch_warnings(action="ignore"):
        for start in range(0, len(seeds), _CASES_IN_A_FILE):
            cases = map(_case, seeds[start : start + _CASES_IN_A_FILE])
            (root / f"models/programs_{seeds[start]}.py").write_text(_HEADER + "".join(cases))


def _case(seed: int) -> str:
    program, npu = Program(seed), list(_NPUS)[seed % len(_NPUS)]
    fields = {"shape": program.input_shape, "precision": program.precision, "npu": npu}
    return _CASE.format(source=program.source(f"P{seed}"), seed=seed, **fields)
