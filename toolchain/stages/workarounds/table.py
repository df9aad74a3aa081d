"""Every workaround, in the tiers in which they are tried."""

from toolchain.stages.workarounds import barriers
from toolchain.stages.workarounds.arithmetic import ARITHMETIC
from toolchain.stages.workarounds.graph import Block, Operator
from toolchain.stages.workarounds.merging import CONVOLUTIONS, MERGING, WRITE_IN_PARTS
from toolchain.stages.workarounds.windows import WINDOWS
from toolchain.stages.workarounds.workaround import U55, U85, Workaround, later_operators, put_after

KNOWN = (*MERGING, *ARITHMETIC, *WINDOWS)
_MOVE_DATA = ("SLICE", "REVERSE", *WRITE_IN_PARTS)
_FUSED_WITH_THEIR_RESCALE = (*CONVOLUTIONS, "MATMUL", "RESIZE", "TABLE")


def _can_be_kept_apart(block: Block, operator: Operator) -> bool:
    if len(operator.outputs) != 1 or operator.kind == "RESHAPE" or not barriers.can_pass(operator.output):
        return False
    is_accumulator = operator.kind in _FUSED_WITH_THEIR_RESCALE and operator.output.dtype == "INT32"
    return bool(block.readers(operator.output)) and not is_accumulator


def _is_beside_moved_data(block: Block, operator: Operator) -> bool:
    if not _can_be_kept_apart(block, operator):
        return False
    return any(one.kind in _MOVE_DATA for one in (operator, *later_operators(block, operator.output)))


# Most of the known faults lie beside an operator that moves data, so these two catch their relatives.
BESIDE_MOVED_DATA = Workaround(
    "barrier_beside_moved_data",
    U55 + U85,
    _is_beside_moved_data,
    lambda block, one: put_after(block, one, barriers.clamp),
)
KEPT_APART = Workaround(
    "operator_kept_apart", U55 + U85, _can_be_kept_apart, lambda block, one: put_after(block, one, barriers.copy)
)
SUSPECTS = (*KNOWN, BESIDE_MOVED_DATA)
"""A graph in which none of these matches goes to Vela unexamined."""
TIERS = (KNOWN, SUSPECTS, (*KNOWN, KEPT_APART))
