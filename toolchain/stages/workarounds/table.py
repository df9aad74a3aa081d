"""Every workaround, in the tiers in which they are tried."""

from toolchain.stages.workarounds import barriers
from toolchain.stages.workarounds.arithmetic import ARITHMETIC
from toolchain.stages.workarounds.graph import Block, Operator
from toolchain.stages.workarounds.merging import CONVOLUTIONS, MERGING, WRITE_IN_PARTS
from toolchain.stages.workarounds.stripes import STRIPES
from toolchain.stages.workarounds.windows import WINDOWS
from toolchain.stages.workarounds.workaround import U55, U85, Matches, Workaround, later_operators, put_after

KNOWN = (*MERGING, *ARITHMETIC, *STRIPES, *WINDOWS)
_MOVE_DATA = ("SLICE", "REVERSE", *WRITE_IN_PARTS)
_USUAL = (
    *("CONV2D", "DEPTHWISE_CONV2D", "AVG_POOL2D", "MAX_POOL2D", "ADD", "SUB", "MUL", "RESCALE", "CLAMP", "TABLE"),
    *("RESHAPE", "TRANSPOSE"),
)
_FUSED_WITH_THEIR_RESCALE = (*CONVOLUTIONS, "MATMUL", "RESIZE", "TABLE")


def _can_be_kept_apart(block: Block, operator: Operator) -> bool:
    if len(operator.outputs) != 1 or operator.kind == "RESHAPE" or not barriers.can_pass(operator.output):
        return False
    is_accumulator = operator.kind in _FUSED_WITH_THEIR_RESCALE and operator.output.dtype == "INT32"
    return bool(block.readers(operator.output)) and not is_accumulator


def _is_rare(block: Block, operator: Operator) -> bool:
    if any(
        one and one.kind == "TABLE" and one.inputs[0].dtype == "INT16"
        for one in (operator, *map(block.writer, operator.inputs))
    ):
        return True
    if operator.kind in CONVOLUTIONS and operator.inputs[1].data is None:
        return True
    return operator.kind not in (*_USUAL, *_MOVE_DATA)


def _ends_the_graph(block: Block, operator: Operator) -> bool:
    return operator is block.operators[-1]


def _barrier_beside(name: str, is_suspect: Matches) -> Workaround:
    def matches(block: Block, operator: Operator) -> bool:
        if not _can_be_kept_apart(block, operator):
            return False
        return any(is_suspect(block, one) for one in (operator, *later_operators(block, operator.output)))

    return Workaround(name, U55 + U85, matches, lambda block, one: put_after(block, one, barriers.clamp))


# Most known faults lie beside an operator that moves data or that few networks have, so these catch their relatives.
BESIDE_MOVED_DATA = _barrier_beside("barrier_beside_moved_data", lambda block, one: one.kind in _MOVE_DATA)
BESIDE_RARE_OPERATOR = _barrier_beside("barrier_beside_rare_operator", _is_rare)
KEPT_APART = Workaround(
    "operator_kept_apart", U55 + U85, _can_be_kept_apart, lambda block, one: put_after(block, one, barriers.copy)
)
# These cost the most cycles and memory, so they come last. Each is for the whole graph.
WITHOUT_OPTIMIZATIONS = tuple(
    Workaround(f"without_{one}", npus, _ends_the_graph, vela_flags=(f"--disable-{one}",))
    for one, npus in (("chaining", U85), ("buffering", U55 + U85), ("cascading", U55 + U85))
)
SUSPECTS = (*KNOWN, BESIDE_MOVED_DATA, BESIDE_RARE_OPERATOR)
"""A large graph in which none of these matches is not probed, unless its commands have a hazard."""
TIERS = (KNOWN, SUSPECTS, (*KNOWN, KEPT_APART), (*KNOWN, KEPT_APART, *WITHOUT_OPTIMIZATIONS))
