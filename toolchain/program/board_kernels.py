"""The CPU kernels that ExecuTorch builds for a board. The host has more, so running a program here proves nothing."""

import functools
import re
from pathlib import Path

import executorch.exir
from executorch.exir import schema

from toolchain.program import Program

_LISTS = ("kernels/portable/functions.yaml", "kernels/quantized/quantized.yaml", "backends/cortex_m/ops/operators.yaml")
# The runtime registers these itself, in kernels/prim_ops/register_prim_ops.cpp.
_PRIMITIVES = ("executorch_prim::", "aten::sym_size", "aten::sym_numel", "aten::_local_scalar_dense")


def kernel_name(operator: schema.Operator) -> str:
    return f"{operator.name}.{operator.overload}" if operator.overload else str(operator.name)


def missing_on_a_board(program: Program) -> tuple[str, ...]:
    names = {kernel_name(operator) for method in program.methods for operator in method.operators} - _built()
    return tuple(sorted(name for name in names if not name.startswith(_PRIMITIVES)))


@functools.cache
def _built() -> set[str]:
    """A pattern finds the names, since parsing the YAML would take longer than lowering a small graph."""
    root = Path(executorch.exir.__path__[0]).parent
    names = (
        name for path in _LISTS for name in re.findall(r"(?m)^- (?:op|func): ([\w:.]+)", (root / path).read_text())
    )
    return {name if "::" in name else f"aten::{name}" for name in names}
