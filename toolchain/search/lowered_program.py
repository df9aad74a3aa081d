"""Looks inside the lowered program of one build, for the stages that judge and diagnose it."""

import functools
from itertools import islice

from torch.fx import Node

from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs, paired
from toolchain.checks.samples import wrong_ordinary_sample
from toolchain.checks.steps import FLOAT_TOLERANCE, LOWERING_DB
from toolchain.data.samples import read_samples
from toolchain.engine.job import Job
from toolchain.fx import graphs
from toolchain.fx.quantized_io import quantize_inputs
from toolchain.runners.tosa_reference.run import Inside, values_inside
from toolchain.search.layer_by_layer import LayerByLayer
from toolchain.search.worst_samples import calls_up_to, worst_samples
from toolchain.spec.errors import CannotRunError, ProgramFaultError
from toolchain.spec.stage_reports import Lowered, Ports


class LoweredProgram:
    def __init__(self, job: Job, graph: str, reference: Outputs) -> None:
        """`graph` names the input that was lowered, and `reference` is what the reference model made of that."""
        self._job, self._graph, self._reference = job, job.inputs[graph], reference
        self._samples = job.inputs["inputs.samples"]
        self.inside = functools.cache(self._inside)

    def differs_only_by_rounding(self, wanted: Outputs) -> bool:
        """Whether the outputs are too far from the quantized model's, although each layer is near."""
        if wanted.shapes != self._reference.shapes or any(call.continues for call in read_samples(self._samples)):
            return False
        distances = (Distance(pairs, None) for _, _, pairs in paired(wanted, self._reference))
        if not any(map(_is_far, distances)):
            return False
        samples, _ = worst_samples(wanted, self._reference)
        return all(self._compared(sample, FLOAT_TOLERANCE[None])[1] == [] for sample in samples)

    def first_bad_layer(self, sample: int, narrowest_float: str | None) -> tuple[str, Distance | None] | None:
        layers, wrong = self._compared(sample, FLOAT_TOLERANCE[narrowest_float])
        origins = self._job.read_json("lower.json", Lowered).origins
        named = {origins[number].get(name) for number, tensors in self.inside(sample) for name in tensors}
        return layers.first_bad(wrong, set(filter(None, named))) if wrong else None

    def _compared(self, sample: int, tolerance: float) -> tuple[LayerByLayer, list[Node] | None]:
        """Gives the wrong outputs, or None if the program cannot be looked into."""
        program = graphs.load_graph(self._graph)
        layers = LayerByLayer(graphs.runnable(program), inside := self.inside(sample), tolerance)
        (inputs,) = graphs.as_arguments(program, calls_up_to(self._samples, sample))
        found = next(islice(self._reference.samples(), sample, None))
        return layers, layers.wrong_outputs(inputs, found) if inside else None

    def _inside(self, sample: int) -> Inside:
        program = self._job.inputs.get("skeleton.pte") or self._job.inputs["model.pte"]
        ports = self._job.read_optional_json("ports.json", Ports) or Ports()
        try:
            return values_inside(program.read_bytes(), quantize_inputs(calls_up_to(self._samples, sample), ports))
        except (ProgramFaultError, CannotRunError):
            return []


def _is_far(distance: Distance) -> bool:
    if not distance.is_float:
        return bool(distance.outliers())
    return distance.snr_db < LOWERING_DB or bool(wrong_ordinary_sample(distance, LOWERING_DB))
