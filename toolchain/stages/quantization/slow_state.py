"""A state that moves by about one step in a call would stall or drift in 8 bits, as a slow average does."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from toolchain.runners.common.calls import Call
from toolchain.stages.common import graphs
from toolchain.stages.common.samples import evaluate
from toolchain.stages.quantization.state import State

_LEAST_STEPS_IN_A_CALL = 2


def nodes_of_slow_states(
    module: GraphModule, program: ExportedProgram, state: State, calls: Iterable[Call]
) -> list[str]:
    """The origins of the nodes between where such a state is read and where it is written."""
    slow, found = _slow_states(module, program.call_spec.in_spec, state, calls), dict[str, None]()
    for name, read, written in state.ends(module):
        if name in slow:
            between = _reached(written, "all_input_nodes") & _reached([read], "users")
            found |= dict.fromkeys(
                filter(None, (graphs.origin(node) for node in module.graph.nodes if node in between))
            )
    return list(found)


def _slow_states(module: GraphModule, in_spec: Any, state: State, calls: Iterable[Call]) -> set[str]:
    last: dict[str, torch.Tensor] = {}
    moves: dict[str, list[float]] = {}
    ends: dict[str, tuple[float, float]] = {}
    for outputs in evaluate(module, in_spec, calls, state.buffers):
        for name, value in state.values(module, outputs).items():
            if value.is_floating_point():
                if name in last:
                    moves.setdefault(name, []).append(float((value - last[name]).abs().mean()))
                low, high = ends.get(name, (0, 0))
                last[name], ends[name] = value.clone(), (min(low, float(value.min())), max(high, float(value.max())))
    steps = {name: (high - low) / 255 for name, (low, high) in ends.items()}
    return {
        name
        for name, all_moves in moves.items()
        if 0 < sum(all_moves) / len(all_moves) < _LEAST_STEPS_IN_A_CALL * steps[name]
    }


def _reached(start: list[Node], along: str) -> set[Node]:
    found, pending = set(), list(start)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += getattr(node, along)
    return found
