"""Names the first of Arm's passes after which a delegate's values are wrong.

The graph is executed after each pass, on the inputs that the delegate got. A graph is right if it agrees with the one
before all passes, and wrong if it agrees with the TOSA that was made. One that agrees with neither proves nothing.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace
from torch.export import ExportedProgram
from torch.fx import Node

from toolchain.internals import arm_passes
from toolchain.runners.tosa_reference.run import DelegateCall
from toolchain.search.partly_lowered import History, outputs_of
from toolchain.spec.errors import BadPass

# A delegate whose error is a smaller share of its outputs' size only rounds otherwise.
_FLOAT_ROUNDING, _LEVELS_OF_ROUNDING = 1e-5, 1.0


class Blamed(NamedTuple):
    bad_pass: BadPass
    before: str
    after: str


class _Graph(NamedTuple):
    graph_pass: Any
    text: str
    outputs: torch.Tensor | None


def first_bad_pass(lower: Callable[[], object], calls: dict[bytes, DelegateCall]) -> Blamed | None:
    """`calls` has a call of each delegate, by its TOSA. `lower` makes those delegates again."""
    with arm_passes.watching(lambda program: None, lambda *_: None) as order:
        lower()
    traces: list[_Trace] = []

    def start(program: ExportedProgram) -> None:
        traces.append(_Trace(program, calls.get(order[len(traces)])))

    with arm_passes.watching(start, lambda *news: traces[-1].add(*news)):
        lower()
    return max(traces, key=lambda trace: trace.share_of_error).blamed() if traces else None


class _Trace:
    """One delegate's graph after each pass that changed it."""

    def __init__(self, program: ExportedProgram, call: DelegateCall | None) -> None:
        self._inputs = call.inputs if call else []
        self._history = History()
        self.graphs = [self._executed(None, program)]
        self.share_of_error = 0.0
        if call and (wanted := self.graphs[0].outputs) is not None:
            self._wanted, self._found = wanted, _joined(call.outputs)
            self._error, size = _distance(wanted, self._found), _distance(wanted, 0 * wanted)
            is_float = any(output.is_floating_point() for output in call.outputs)
            largest = (wanted - self._found).abs().max() if wanted.shape == self._found.shape else math.inf
            if self._error > _FLOAT_ROUNDING * size if is_float else largest > _LEVELS_OF_ROUNDING:
                self.share_of_error = self._error / (size or 1)

    def add(self, graph_pass: Any, program: ExportedProgram, is_modified: bool) -> None:
        self._history.note(graph_pass)
        # A pass may change the graph in place and not say so.
        if self.share_of_error and (is_modified or _text(program) != self.graphs[-1].text):
            self.graphs.append(self._executed(graph_pass, program))

    def blamed(self) -> Blamed | None:
        if not self.share_of_error:
            return None
        graphs = self.graphs
        right = max(at for at, graph in enumerate(graphs) if self._agrees(graph, self._wanted))
        wrong = next((at for at in range(right + 1, len(graphs)) if self._agrees(graphs[at], self._found)), None)
        if wrong is None:
            return None
        changed = [at for at in range(right + 1, wrong) if graphs[at].text != graphs[at - 1].text]
        found = replace(
            arm_passes.described(graphs[wrong].graph_pass),
            figures=f"after it, the delegate's outputs are off by {self.share_of_error:.1%} of their size",
            earlier_suspects=tuple(type(graphs[at].graph_pass).__name__ for at in changed),
        )
        return Blamed(found, graphs[wrong - 1].text, graphs[wrong].text)

    def _agrees(self, graph: _Graph, other: torch.Tensor) -> bool:
        return graph.outputs is not None and _distance(graph.outputs, other) < self._error / 2

    def _executed(self, graph_pass: Any, program: ExportedProgram) -> _Graph:
        outputs = None
        with contextlib.suppress(Exception):  # Between two passes, a graph need not have a meaning.
            outputs = _joined(outputs_of(program, self._inputs, self._history))
        return _Graph(graph_pass, _text(program), outputs)


def _joined(outputs: list[torch.Tensor]) -> torch.Tensor:
    """A value that is not finite counts as a large one."""
    return torch.cat([output.double().flatten() for output in outputs]).nan_to_num(3e30, 1e30, -1e30)


def _distance(one: torch.Tensor, other: torch.Tensor) -> float:
    return float((one - other).norm()) if one.shape == other.shape else math.inf


def _text(program: ExportedProgram) -> str:
    return "".join(map(_line, program.graph.nodes))


def _line(node: Node) -> str:
    value = node.meta.get("val")
    kind = f": {str(value.dtype).removeprefix('torch.')}{list(value.shape)}" if torch.is_tensor(value) else ""
    arguments = [*map(repr, node.args), *(f"{name}={one!r}" for name, one in node.kwargs.items())]
    called = getattr(node.target, "__name__", node.op) if node.op == "call_function" else node.op
    scales = [
        f"{side} {at}: scale {grid.scale}, zero {grid.zp}"
        for side in ("input", "output")
        for at, grid in (node.meta.get(f"{side}_qparams") or {}).items()
    ]
    return f"{node.name}{kind} = {called}({', '.join(arguments)}){'  # ' * bool(scales)}{'; '.join(scales)}\n"
