"""Finds the TOSA operator that each row of Vela's table of layers stands for.

A row is named after the tensor that it writes. That is the output of the last operator fused into it; or, for a part of
an operator, the name of its input or output with a suffix; or only a number.
"""

import functools
import re
from typing import Literal

from toolchain.spec.stage_reports import NpuStep
from toolchain.tosa.forms import NEW_NAME
from toolchain.tosa.graph import Block, Operator, Tensor
from toolchain.tosa.tosa_file import TosaFile

_LAYOUT = ("Transpose", "Reshape", "MemoryCopy", "Identity")
_MOST_FUSED = 6


def steps_of(rows: list[dict[str, str]], tosa: bytes) -> tuple[NpuStep, ...]:
    tensors = {tensor.name: (block, tensor) for block in TosaFile(tosa).blocks for tensor in block.tensors}

    @functools.cache
    def own_output(name: str, kind: str) -> str:
        stem = name
        while stem and stem not in tensors:
            stem = re.sub(r"[\W_]*[^\W_]*$", "", stem, count=1)
        operator = _operator(*tensors[stem], kind, is_part=stem != name) if stem else None
        return operator.output.name.partition(NEW_NAME)[0] if operator else ""

    steps, later_name = [], ""
    for row in reversed(rows):  # A row with only a number leads up to the next one that has a name.
        kind = row["Original Operator"]
        later_name = row["Name"] if own_output(row["Name"], kind) else later_name
        cycles, memory, products = (round(float(row[column])) for column in ("Op Cycles", "Staging Usage", "MAC Count"))
        work = _work(row)
        steps.append(NpuStep(own_output(later_name, kind), cycles, memory, work, products * (work == "arithmetic")))
    return tuple(reversed(steps))


def _work(row: dict[str, str]) -> Literal["arithmetic", "layout", "copy"]:
    if row["Original Operator"] in _LAYOUT:
        return "layout"
    return "copy" if row["NNG Operator"] in _LAYOUT else "arithmetic"


def _operator(block: Block, tensor: Tensor, kind: str, *, is_part: bool) -> Operator | None:
    """The nearest one of Vela's `kind`, which is TOSA's name in another spelling, or the start of that."""
    nearby, sources = block.readers(tensor) if is_part else [], [tensor]
    for _ in range(_MOST_FUSED):
        writers = [writer for source in sources if (writer := block.writer(source)) and writer.inputs]
        nearby += writers
        sources = [source for writer in writers for source in writer.inputs[:2]]
    start = kind.upper()
    same = (operator for operator in nearby if operator.outputs and operator.kind.replace("_", "").startswith(start))
    return next(same, block.writer(tensor))
