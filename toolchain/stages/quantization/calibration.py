"""The calibration data, which is the example inputs alone if the case gives none."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from toolchain.engine.job import Job
from toolchain.runners.common.calls import Call
from toolchain.stages.common import graphs
from toolchain.stages.common.samples import copied, evaluate, read_samples, read_with_progress
from toolchain.stages.quantization.slow_state import nodes_of_slow_states
from toolchain.stages.quantization.state import State

_CALLS_THAT_SHOW_STATE = 3


def calibration_samples(job: Job) -> Iterator[Call]:
    if given := job.inputs.get("calibration.samples"):
        return read_with_progress(job, given, "calibration samples")
    return islice(read_samples(job.inputs["inputs.samples"]), 1)


class Calibration:
    """The samples to calibrate on, and what can be told about them as they pass."""

    def __init__(self, job: Job, program: ExportedProgram, *, has_streams: bool) -> None:
        self._job = job
        feedback = next(read_samples(job.inputs["inputs.samples"])).feedback
        self.state = State(program, list(graphs.state_buffers(program)) if has_streams else [], feedback)
        self._program = program
        self._first: list[torch.Tensor] = []
        self._count = 0
        self.widened: list[str] = []
        """The nodes that were given 16 bits because they update a slow state."""
        self.narrowed: list[str] = []
        """The layer norms that were given another form because some of their rows have a small variance."""
        self.unrounded_fault: str | None = None
        self._varies = False

    def samples(self) -> Iterator[tuple[Any, ...]]:
        """For a pass of their own, of which nothing is noted."""
        return graphs.as_arguments(self._program, calibration_samples(self._job))

    def find_slow_states(self, module: GraphModule) -> None:
        self.widened = nodes_of_slow_states(module, self._program, self.state, calibration_samples(self._job))

    def first_outputs(self, module: GraphModule) -> list[list[Any]]:
        """Gives the outputs of the first calls. A model with state needs several, to show what it carries."""
        calls = islice(calibration_samples(self._job), _CALLS_THAT_SHOW_STATE if self.state else 1)
        return list(evaluate(module, self._program.call_spec.in_spec, calls, self.state.buffers))

    def run(self, prepared: GraphModule) -> None:
        """Runs a model with state in closed loop, and leaves it in its start state."""
        deque(evaluate(prepared, self._program.call_spec.in_spec, self._noted(), self.state.buffers), maxlen=0)
        if self.state:
            self.state.share_scales(prepared)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return graphs.as_arguments(self._program, self._noted())

    def _noted(self) -> Iterator[Call]:
        for leaves in calibration_samples(self._job):
            self._count += 1
            tensors = [leaf for leaf in leaves if torch.is_tensor(leaf) and leaf.is_floating_point()]
            self._first = self._first or copied(tensors)
            self._varies = self._varies or not all(map(torch.equal, tensors, self._first))
            yield leaves

    def warnings(self) -> Iterator[str]:
        if self._varies or not self._first:
            return
        if all(tensor.numel() > 1 and tensor.float().min() == tensor.float().max() for tensor in self._first):
            yield "the calibration data is constant, so the ranges will fit nothing else"
        elif self._count > 1 and not self.state:  # A stream may be a repeated example.
            yield f"all {self._count} calibration samples are the same"
