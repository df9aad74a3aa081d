"""The calibration data, which is the example inputs alone if the case gives none."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from toolchain.data.calls import Call
from toolchain.data.samples import CaseSamples, copied, evaluate
from toolchain.fx import graphs
from toolchain.fx.quantization.layers import precisions_of
from toolchain.fx.quantization.state import State
from toolchain.spec.params import Precision, Quantize

_CALLS_THAT_SHOW_STATE = 3
_SAMPLES_FOR_STATISTICS = 64
_AMPLE_SAMPLES = 4


class Calibration:
    """A float graph with the samples to calibrate it on, and what can be told about them as they pass."""

    def __init__(self, program: ExportedProgram, params: Quantize, samples: CaseSamples) -> None:
        self.module, self.params, self.calls = graphs.runnable(program), params, samples.calibration
        buffers = list(graphs.state_buffers(program)) if params.streams else []
        self.state = State(program, buffers, samples.example().feedback)
        self.widened: list[str] = []
        """The nodes that a rule has given 16 bits."""
        self.stays_float: Callable[[torch.fx.Node], bool] | None = None
        """Picks the nodes that a rule has kept from the quantizer."""
        self._program, self._samples = program, samples
        self._first: list[torch.Tensor] = []
        self._varies = False

    def precision_of(self, node: Node) -> Precision | None:
        origin = graphs.origin(node) or ""
        return "16a8w" if origin in self.widened else self._precisions.get(origin)

    @functools.cached_property
    def _precisions(self) -> dict[str, Precision | None]:
        return precisions_of(self._program.graph_module, self.params)

    @functools.cached_property
    def count(self) -> int:
        return self._samples.count_calibration()

    @property
    def is_ample(self) -> bool:
        """Whether there is enough data to fit more than ranges to it. A repeated example is not."""
        return self.count >= _AMPLE_SAMPLES and self._differ

    @functools.cached_property
    def _differ(self) -> bool:
        first = [leaf for leaf in next(self.calls()) if torch.is_tensor(leaf)]
        return any(not all(map(torch.equal, filter(torch.is_tensor, call), first)) for call in self.calls())

    def outputs(self, module: GraphModule, calls: Iterable[Call]) -> Iterator[list[Any]]:
        """Runs a model with state in closed loop, and leaves it in its start state."""
        return evaluate(module, self._program.call_spec.in_spec, calls, self.state.buffers)

    def every_argument(self) -> Iterator[tuple[Any, ...]]:
        return graphs.as_arguments(self._program, self.calls())

    def few_arguments(self) -> Iterator[tuple[Any, ...]]:
        """Gives enough samples for statistics."""
        return islice(self.every_argument(), _SAMPLES_FOR_STATISTICS)

    def first_outputs(self, module: GraphModule) -> list[list[Any]]:
        """Gives the outputs of the first calls. A model with state needs several, to show what it carries."""
        return list(self.outputs(module, islice(self.calls(), _CALLS_THAT_SHOW_STATE if self.state else 1)))

    def run(self, prepared: GraphModule) -> None:
        deque(self.outputs(prepared, self._noted()), maxlen=0)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return graphs.as_arguments(self._program, self._noted())

    def _noted(self) -> Iterator[Call]:
        for leaves in self.calls():
            tensors = [leaf for leaf in leaves if torch.is_tensor(leaf) and leaf.is_floating_point()]
            self._first = self._first or copied(tensors)
            self._varies = self._varies or not all(map(torch.equal, tensors, self._first))
            yield leaves

    def warnings(self) -> Iterator[str]:
        if self._varies or not self._first:
            return
        if all(tensor.numel() > 1 and tensor.float().min() == tensor.float().max() for tensor in self._first):
            yield "the calibration data is constant, so the ranges will fit nothing else"
        elif self.count > 1 and not self.state:  # A stream may be a repeated example.
            yield f"all {self.count} calibration samples are the same"
