"""All that the earlier stages found, gathered for the checks. Goals also use it before all stages have run."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
from msgspec.structs import replace

from toolchain.checks.arrays import NO_LABEL
from toolchain.checks.classes import top_classes
from toolchain.checks.cost import whole_cost
from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs, paired
from toolchain.checks.parts import worst_parts
from toolchain.engine.job import Job
from toolchain.spec.expect import Blame
from toolchain.spec.result import Check, Comparison, Cost
from toolchain.spec.stage_reports import Compiled, Executed, Exported, Grid, Lowered, Ports, Quantized, Rewritten

_WORST = 3
_VERSIONS = ("float", "rewritten", "adapted", "quantized", "reference", "compiled")


@dataclass(frozen=True)
class Pair:
    """One output of two versions of the model, on the example or on all the held-out samples."""

    name: str
    distance: Distance
    held_out: bool
    position: int


class MismatchError(Exception):
    """Two versions of the model do not even agree on the number or shapes of their outputs."""


class Evidence:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.check = job.params(Check)
        self.expect = self.check.expect
        self.exported = job.read_json("export.json", Exported)
        self.rewritten = job.read_optional_json("rewrite.json", Rewritten) or Rewritten(())
        self.quantized = job.read_optional_json("quantize.json", Quantized)
        self.compiled = job.read_optional_json("compile.json", Compiled) or Compiled()
        executed = "board.json" if "board.json" in job.inputs else "execute.json"
        self.executed = job.read_optional_json(executed, Executed) or Executed()
        self.outputs: dict[str, Outputs] = {
            version: Outputs(job.inputs[f"{version}.npz"]) for version in _VERSIONS if f"{version}.npz" in job.inputs
        }
        self.ports = job.read_optional_json("ports.json", Ports)
        self._labels = np.load(job.inputs["labels.npy"]) if "labels.npy" in job.inputs else None
        self.comparisons: list[Comparison] = []

    @functools.cached_property
    def lowered(self) -> Lowered:
        return self._job.read_json("lower.json", Lowered)

    @functools.cached_property
    def cost(self) -> Cost:
        flash_bytes = (self._job.inputs.get("model.tflite") or self._job.inputs["model.pte"]).stat().st_size
        return whole_cost(self.exported, self.lowered, self.compiled, flash_bytes, self.executed.cpu_use)

    @property
    def executed_version(self) -> str | None:
        """The outputs of what stands for the device."""
        if self.executed.ran_on is None:
            return None
        return "compiled" if "compiled" in self.outputs else "reference"

    @functools.cached_property
    def top1(self) -> dict[str, float]:
        return {} if self._labels is None else self._share_of(self._labels)

    @property
    def labelled(self) -> int:
        """How many predictions have a label."""
        return 0 if self._labels is None else int(np.count_nonzero(self._labels != NO_LABEL))

    @functools.cached_property
    def metric(self) -> dict[str, float]:
        scores = self._job.read_optional_json("score.json", dict[str, float]) or {}
        return {name: scores[key] for name, key in self.versions.items() if key in scores}

    @functools.cached_property
    def top1_agreement(self) -> dict[str, float]:
        """Agreement is measured on request, or else where the first output looks like scores."""
        if not ((wanted := self.outputs.get("float")) and wanted.has_held_out):
            return {}
        first = wanted.example[0]
        is_classifier = 0 in self.exported.index_outputs or (first.ndim in (1, 2) and first.size > 1)
        if self.expect.min_top1_agreement is None and not is_classifier:
            return {}
        return self._share_of(top_classes(wanted, self.exported.scores))

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        """For each version that is held against float, the name of its outputs."""
        versions = {"float": "float", "quantized": "quantized", "executed": self.executed_version or ""}
        return {name: key for name, key in versions.items() if key in self.outputs}

    def _share_of(self, classes: np.ndarray) -> dict[str, float]:
        shapes, scores = next((one.shapes for one in self.outputs.values()), None), self.exported.scores
        alike = {name: self.outputs[key] for name, key in self.versions.items() if self.outputs[key].shapes == shapes}
        return {
            name: round(100 * float(np.mean((top_classes(outputs, scores) == classes)[classes != NO_LABEL])), 2)
            for name, outputs in alike.items()
        }

    def compare(self, check: Blame | Literal["overall"], reference: str, actual: str) -> Iterator[Pair]:
        """Also notes each comparison's figures for the result."""
        if reference == "float" and reference not in self.outputs:  # Nothing is there to compare with.
            return
        for position, held_out, pairs in paired(*self.matching(reference, actual)):
            name = next(iter(self.exported.output_names[position:]), None) or None
            distance = Distance(pairs, self._grid(position))
            figures = replace(distance.as_comparison(check, position, held_out), name=name)
            if check == "overall" and not self.check.assertions and held_out == self.outputs[actual].has_held_out:
                samples = distance.worst_samples(_WORST) if held_out else ()
                figures = replace(figures, worst_samples=samples, worst_parts=worst_parts(pairs(), _WORST))
            self.comparisons.append(figures)
            title = f"output {position}{f' ({name})' if name else ''}{' on the held-out data' if held_out else ''}"
            yield Pair(title, distance, held_out, position)

    def worst_db(self, check: Blame | Literal["overall"]) -> float:
        """The lowest figure among the comparisons that were made for that check."""
        made = (
            comparison for comparison in self.comparisons if comparison.check == check and comparison.max_error != 0
        )
        return min((-math.inf if figures.snr_db is None else figures.snr_db for figures in made), default=math.inf)

    def failed(self, problem: str) -> str:
        """Marks the latest comparison as the one with that problem."""
        self.comparisons[-1] = replace(self.comparisons[-1], failed=True)
        return problem

    def distances(self, reference: str, actual: str, sample: int) -> list[Distance]:
        wanted, found = (next(islice(side.samples(), sample, None)) for side in self.matching(reference, actual))
        pairs = zip(wanted, found, strict=True)
        return [Distance.between(*pair, self._grid(position)) for position, pair in enumerate(pairs)]

    def matching(self, reference: str, actual: str) -> tuple[Outputs, Outputs]:
        wanted, found = self.outputs[reference], self.outputs[actual]
        if wanted.shapes != found.shapes:
            own, got = ([list(array.shape) for array in side.example] for side in (wanted, found))
            if own == got:
                raise MismatchError(f"the {actual} and the {reference} outputs differ in shape on the held-out data")
            raise MismatchError(f"the {actual} outputs have the shapes {got}, but the {reference} ones {own}")
        return wanted, found

    def _grid(self, position: int) -> Grid | None:
        return self.quantized.output_grids[position] if self.quantized else None
