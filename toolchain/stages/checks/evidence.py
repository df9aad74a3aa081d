"""All that the earlier stages found, gathered for the checks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from toolchain.engine.job import Job
from toolchain.spec.expect import Blame
from toolchain.spec.facts import Compiled, Executed, Exported, Grid, Lowered, Quantized, Rewritten
from toolchain.spec.result import Check, Comparison
from toolchain.stages.arrays import Outputs, load_outputs
from toolchain.stages.checks.distance import Distance


@dataclass(frozen=True)
class Pair:
    """One output of two versions of the model, on the example or on all the held-out samples."""

    name: str
    distance: Distance
    held_out: bool


class MismatchError(Exception):
    """Two versions of the model do not even agree on the number or shapes of their outputs."""


class Evidence:
    def __init__(self, job: Job) -> None:
        self.check = job.params(Check)
        self.expect = self.check.expect
        self.exported = job.read_json("export.json", Exported)
        self.rewritten = job.read_optional_json("rewrite.json", Rewritten) or Rewritten(())
        self.quantized = job.read_optional_json("quantize.json", Quantized)
        self.lowered = job.read_json("lower.json", Lowered)
        self.compiled = job.read_optional_json("compile.json", Compiled) or Compiled()
        self.executed = job.read_json("execute.json", Executed)
        self.flash_bytes = job.inputs["model.pte"].stat().st_size
        self.outputs: dict[str, Outputs] = {
            name.removesuffix(".npz"): load_outputs(path) for name, path in job.inputs.items() if name.endswith(".npz")
        }
        self.comparisons: list[Comparison] = []

    @property
    def cycles(self) -> int | None:
        costs = self.compiled.costs
        return sum(costs[delegate].cycles for delegate in self.lowered.delegate_calls) if costs else None

    @property
    def ram_bytes(self) -> int:
        """Delegates run one after another, so they share one scratch area and one fast scratch area."""
        scratch = max((cost.scratch_bytes for cost in self.compiled.costs), default=0)
        fast_scratch = max((cost.fast_scratch_bytes for cost in self.compiled.costs), default=0)
        return self.lowered.planned_bytes + scratch + fast_scratch

    def compare(self, check: Blame, reference: str, actual: str) -> Iterator[Pair]:
        """Also notes each comparison's figures for the result."""
        wanted, found = self._matching(reference, actual)
        for held_out, samples in ((False, slice(0, 1)), (True, slice(1, None))):
            for position in range(len(wanted[0]) if wanted[samples] else 0):
                arrays = (np.stack([sample[position] for sample in side[samples]]) for side in (wanted, found))
                distance = Distance(next(arrays), next(arrays), self._grid(position))
                self.comparisons.append(distance.as_comparison(check, position, held_out))
                yield Pair(f"output {position}{' on the held-out data' if held_out else ''}", distance, held_out)

    def distances(self, reference: str, actual: str, sample: int) -> list[Distance]:
        wanted, found = self._matching(reference, actual)
        pairs = enumerate(zip(wanted[sample], found[sample], strict=True))
        return [Distance(*arrays, self._grid(position)) for position, arrays in pairs]

    def _matching(self, reference: str, actual: str) -> tuple[Outputs, Outputs]:
        wanted, found = self.outputs[reference], self.outputs[actual]
        shapes = [[[list(array.shape) for array in sample] for sample in samples] for samples in (wanted, found)]
        if shapes[0] != shapes[1]:
            got = shapes[1][0] if shapes[1] else []
            raise MismatchError(f"the {actual} outputs have the shapes {got}, but the {reference} ones {shapes[0][0]}")
        return wanted, found

    def _grid(self, position: int) -> Grid | None:
        return self.quantized.output_grids[position] if self.quantized else None
