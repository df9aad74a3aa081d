"""Workarounds for faults that are not known yet, and the tiers in which all are tried."""

from toolchain.rules import U55, U85, Rule
from toolchain.tosa import barriers
from toolchain.tosa.graph import Block, Operator
from toolchain.tosa.sites import Matches, later_operators, put_after, rule_for
from toolchain.tosa.workarounds import RULES as KNOWN
from toolchain.tosa.workarounds.merging import CONVOLUTIONS, WRITE_IN_PARTS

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
        suspect and suspect.kind == "TABLE" and suspect.inputs[0].dtype == "INT16"
        for suspect in (operator, *map(block.writer, operator.inputs))
    ):
        return True
    if operator.kind in CONVOLUTIONS and operator.inputs[1].data is None:
        return True
    return operator.kind not in (*_USUAL, *_MOVE_DATA)


def _ends_the_graph(block: Block, operator: Operator) -> bool:
    return operator is block.operators[-1]


def _barrier_beside(name: str, what: str, is_suspect: Matches) -> Rule:
    def matches(block: Block, operator: Operator) -> bool:
        if not _can_be_kept_apart(block, operator):
            return False
        return any(is_suspect(block, nearby) for nearby in (operator, *later_operators(block, operator.output)))

    summary = f"For an unknown fault, it puts clamps beside {what}."
    return rule_for(name, summary, U55 + U85, matches, lambda block, writer: put_after(block, writer, barriers.clamp))


# Most known faults lie beside an operator that moves data or that few networks have, so these catch their relatives.
BESIDE_MOVED_DATA = _barrier_beside(
    "barrier_beside_moved_data", "moved data", lambda block, operator: operator.kind in _MOVE_DATA
)
BESIDE_RARE_OPERATOR = _barrier_beside("barrier_beside_rare_operator", "rare operators", _is_rare)
KEPT_APART = rule_for(
    "operator_kept_apart",
    "Failing those, it puts a copy after an operator.",
    U55 + U85,
    _can_be_kept_apart,
    lambda block, writer: put_after(block, writer, barriers.copy),
)
# These cost the most cycles and memory, so they come last. Each is for the whole graph.
WITHOUT_OPTIMIZATIONS = tuple(
    rule_for(
        f"without_{name}", "As a last resort, it turns that off.", npus, _ends_the_graph, None, f"--disable-{name}"
    )
    for name, npus in (("chaining", U85), ("buffering", U55 + U85), ("cascading", U55 + U85))
)
RULES = (BESIDE_MOVED_DATA, BESIDE_RARE_OPERATOR, KEPT_APART, *WITHOUT_OPTIMIZATIONS)
SUSPECTS = (*KNOWN, BESIDE_MOVED_DATA, BESIDE_RARE_OPERATOR)
"""A large graph in which none of these matches is not probed, unless its commands have a hazard."""
TIERS = (KNOWN, SUSPECTS, (*KNOWN, KEPT_APART), (*KNOWN, KEPT_APART, *WITHOUT_OPTIMIZATIONS))
