"""A slow average moves so little in a call that it needs 16 bits between where it is read and where it is written."""

import torch
from torch.fx import Node

from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibration import Calibration
from toolchain.rules import U55, U85, Found, rewrite

_LEAST_STEPS_IN_A_CALL = 2


# Every NPU has 16 bits, while TOSA has them only as an extension.
@rewrite("calibration", U55 + U85)
def slow_state_in_16_bits(calibration: Calibration) -> Found:
    """A state that moves by less than two 8-bit steps in the average call stalls or drifts."""
    module, state = calibration.module, calibration.state
    slow, origins = _slow_states(calibration) if state else (), dict[str, None]()
    for name, read, written in state.ends(module) if slow else ():
        if name in slow:
            between = _reached(written, "all_input_nodes") & _reached([read], "users")
            origins |= dict.fromkeys(filter(None, (origin(node) for node in module.graph.nodes if node in between)))

    def widen() -> list[str]:
        calibration.widened += origins
        return list(origins)

    return widen if origins else None


def _slow_states(calibration: Calibration) -> set[str]:
    last: dict[str, torch.Tensor] = {}
    moves: dict[str, list[float]] = {}
    ends: dict[str, tuple[float, float]] = {}
    for outputs in calibration.outputs(calibration.module, calibration.calls()):
        for name, value in calibration.state.values(calibration.module, outputs).items():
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
