"""What a model carries from one call to the next: in buffers, and in outputs that feed inputs."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import FixedQParamsObserver, MinMaxObserver

from toolchain.data.calls import Call, Feedback
from toolchain.data.samples import evaluate, while_it_can
from toolchain.fx.graphs import HANDOFF
from toolchain.fx.quantization.observers import observer_at
from toolchain.internals.trees import tree_leaves

_TOLERATED_EXCESS = 0.02
_TOLERATED_GROWTH = 0.1
# Data in many streams says that the state starts afresh that often, so only growth that hardly slows is a fault.
_TOLERATED_GROWTH_IN_STREAMS = 0.5
Reach = dict[str, tuple[float, float, int]]
"""For each state, its lowest and highest value, and the length of the stream that was played twice."""
Extremes = dict[str, list[tuple[float, float, int, int]]]
"""For each state, the lowest and highest value whenever either was new, with the stream and the call."""


class State:
    def __init__(self, program: ExportedProgram, buffers: list[str], feedback: Feedback) -> None:
        self.buffers, self._feedback, self._in_spec = buffers, feedback, program.call_spec.in_spec
        self._ranges: dict[str, tuple[float, float]] = {}
        self._tolerated_growth = _TOLERATED_GROWTH

    def __bool__(self) -> bool:
        return bool(self.buffers or self._feedback)

    def values(self, module: GraphModule, outputs: list[Any]) -> dict[str, torch.Tensor]:
        """What a call that gave these outputs has left for the next."""
        fed = {f"input {position}": outputs[output] for output, position in self._feedback}
        return {name: module.get_buffer(name) for name in self.buffers} | fed

    def share_scales(self, prepared: GraphModule) -> None:
        """Gives each state one grid where it is read and where it is written, so that carrying it rounds nothing."""
        groups: list[tuple[list[str], list[Any]]] = []
        for name, read, written in self.ends(prepared):
            observers = [*filter(None, map(observer_at, (*read.users, *written)))]
            joined = [group for group in groups if name in group[0] or set(observers) & set(group[1])]
            groups = [group for group in groups if group not in joined]
            groups.append(
                (
                    [name, *(state for names, _ in joined for state in names)],
                    [*observers, *(observer for _, found in joined for observer in found)],
                )
            )
        for names, observers in groups:
            if len({(observer.dtype, observer.quant_min, observer.quant_max) for observer in observers}) == 1:
                scale, zero_point = _common_grid(observers)
                low, high = (
                    (level - int(zero_point)) * float(scale)
                    for level in (observers[0].quant_min, observers[0].quant_max)
                )
                self._ranges |= dict.fromkeys(names, (low, high))
                for observer in observers:
                    observer.calculate_qparams = lambda grid=(scale, zero_point): grid

    def extremes(self, module: GraphModule, calls: Iterable[Call]) -> Extremes:
        """The extremes of the float model on the held-out streams."""
        found: Extremes = {}
        ours, theirs = itertools.tee(itertools.islice(calls, 1, None))
        stream, number = -1, 0
        for outputs, call in zip(evaluate(module, self._in_spec, theirs, self.buffers), ours, strict=True):
            stream, number = (stream, number + 1) if call.continues else (stream + 1, 0)
            for name, value in self.values(module, outputs).items():
                low, high, records = float(value.min()), float(value.max()), found.setdefault(name, [])
                known_low, known_high = records[-1][:2] if records else (low, high)
                if not records or low < known_low or high > known_high:
                    records.append((min(low, known_low), max(high, known_high), stream, number))
        return found

    def reach(self, module: GraphModule, calls: Callable[[], Iterable[Call]]) -> Reach:
        """Plays the longest stream twice in a row, to see where each state of the float model goes when it goes on."""
        starts = [number for number, call in enumerate(calls()) if not call.continues]
        first, end = max(itertools.pairwise([*starts, sum(1 for _ in calls())]), key=lambda ends: ends[1] - ends[0])
        twice = itertools.chain(*(itertools.islice(calls(), first, end) for _ in range(2)))
        stream = (Call(call, number > 0, call.feedback) for number, call in enumerate(twice))
        found: Reach = {}
        # The example, the calibration data and the held-out data each start one.
        self._tolerated_growth = _TOLERATED_GROWTH_IN_STREAMS if len(starts) > 3 else _TOLERATED_GROWTH
        for outputs in while_it_can(evaluate(module, self._in_spec, stream, self.buffers)):
            for name, value in self.values(module, outputs).items():
                low, high, _ = found.get(name, (math.inf, -math.inf, 0))
                found[name] = (min(low, float(value.min())), max(high, float(value.max())), end - first)
        return found

    def growing(self, reach: Reach, extremes: Extremes) -> Iterator[str]:
        for name, (low, high) in self._ranges.items():
            lowest, highest, calls = reach.get(name, (low, high, 0))
            # What the held-out streams did reach has been judged by its effect.
            judged = extremes.get(name, [(low, high, 0, 0)])[-1]
            margin = self._tolerated_growth * (high - low)
            if lowest < min(low, judged[0]) - margin or highest > max(high, judged[1]) + margin:
                problem = f"the state in {name} is still growing when the longest stream ends, after {calls} calls"
                ranges = f"{lowest:.3g} to {highest:.3g}, beyond its calibrated range of {low:.3g} to {high:.3g}"
                yield f"{problem}: twice as many take it to {ranges}; give streams so long that it settles"

    def overflows(self, extremes: Extremes) -> Iterator[str]:
        for name, (low, high) in self._ranges.items():
            margin, records = _TOLERATED_EXCESS * (high - low), extremes.get(name, [])
            if outside := [record for record in records if record[0] < low - margin or record[1] > high + margin]:
                when = f"from call {outside[0][3]}" + f" of stream {outside[0][2]}" * bool(outside[0][2])
                reach = f"and spans {records[-1][0]:.3g} to {records[-1][1]:.3g}"
                problem = f"the state in {name} leaves its calibrated range of {low:.3g} to {high:.3g} {when}, {reach}"
                yield f"{problem}; calibrate on streams as long as those that it will meet"

    def ends(self, prepared: GraphModule) -> Iterator[tuple[str, Node, list[Node]]]:
        """Each state's name, the node that reads it, and the nodes whose values it takes."""
        graph = prepared.graph
        inputs, outputs = graph.find_nodes(op="placeholder"), tree_leaves(graph.output_node().args[0])
        for output, position in self._feedback:
            yield f"input {position}", inputs[position], [outputs[output]]
        for node in graph.find_nodes(op="call_function", target=HANDOFF):
            yield node.args[1], node, [node.args[0]]
        for node in graph.find_nodes(op="get_attr"):
            if node.target in self.buffers:
                copies = (user for user in node.users if user.target == torch.ops.aten.copy_.default)
                yield node.target, node, [user.args[1] for user in copies if user.args[0] is node]


def _common_grid(observers: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """The grid that an operator dictates, or else one that spans them all."""
    grids = [observer.calculate_qparams() for observer in observers]
    for observer, grid in zip(observers, grids, strict=True):
        if isinstance(observer, FixedQParamsObserver):
            return grid  # type: ignore[no-any-return]
    first = observers[0]
    spanning = MinMaxObserver(
        first.dtype, first.qscheme, quant_min=first.quant_min, quant_max=first.quant_max, eps=float(first.eps)
    )
    for scale, zero_point in grids:
        spanning((torch.tensor([first.quant_min, first.quant_max]) - zero_point) * scale)
    return spanning.calculate_qparams()  # type: ignore[no-any-return]
