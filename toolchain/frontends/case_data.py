"""The data of one case as files: the samples to calibrate on and to judge by, their float outputs and their labels."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from toolchain.checks.classes import scores_in
from toolchain.checks.outputs import Outputs, save_outputs
from toolchain.data import held_back
from toolchain.data.calls import Call, Feedback, stream_lengths
from toolchain.data.labels import class_numbers, flat
from toolchain.data.reader import NEW_STREAM
from toolchain.data.samples import (
    count_samples,
    evaluate,
    read_samples,
    read_with_progress,
    while_it_can,
    write_samples,
)
from toolchain.engine.job import Job
from toolchain.frontends.source import LoadedCase
from toolchain.internals.trees import tree_leaves, tree_structure
from toolchain.spec.errors import DataError
from toolchain.spec.stage_reports import Scores

_CALLS_OF_A_REPEATED_EXAMPLE = 16


class CaseData:
    """Making one writes inputs.samples, which holds the example and the held-out samples, and calibration.samples."""

    def __init__(self, job: Job, subject: LoadedCase, feedback: Feedback, *, has_state: bool) -> None:
        self._job, self._subject, self._feedback, self._has_state = job, subject, feedback, has_state
        self._inputs, self._calibration = job.outputs / "inputs.samples", job.outputs / "calibration.samples"
        self._example = Call(tree_leaves(subject.inputs), feedback=feedback)
        self._in_spec = tree_structure((subject.inputs, {}))
        self._held_back: set[int] = set()
        self._write_inputs(self._calls(subject.held_out))
        self.has_own_held_out = count_samples(self._inputs) > 1
        if subject.calibration is not None:
            write_samples(self._calibration, self._calls(subject.calibration))
        # ExecuTorch's tests bring their own rules, and their bytes must stay those of its harness.
        if subject.has_streams and not self.has_own_held_out:
            self._find_held_out()

    def save_float_outputs(self, of_example: list[Any]) -> None:
        held_out = itertools.islice(read_with_progress(self._job, self._inputs), 1, None)
        later = evaluate(self._subject.module, self._in_spec, held_out)
        save_outputs(self._job.outputs / "float.npz", itertools.chain([of_example], later))

    def save_labels(self, index_count: int | None, likely_axis: int | None) -> Scores:
        """Returns how the first output names a class, which the labels may help to tell."""
        subject, outputs = self._subject, Outputs(self._job.outputs / "float.npz")

        def scores_for(labels: list[Any]) -> Scores:
            count = sum(len(flat(label)) for label in labels)
            return Scores(index_count) if index_count else scores_in(outputs, likely_axis, count)

        of_calibration = (self._held_back and subject.calibration_labels()) or []
        labels = subject.labels() or [label for number, label in enumerate(of_calibration) if number in self._held_back]
        if not labels and subject.needs_labels:
            raise DataError(
                "max_top1_drop or min_top1 is set, but there are no labels; give `labels` for the held-out data"
            )
        try:
            if labels:
                numbers = class_numbers(labels, outputs, scores_for(labels), subject.classes, of_calibration)
                np.save(self._job.outputs / "labels.npy", numbers)
        except DataError as error:
            if subject.needs_labels or not of_calibration:
                raise
            # What comes with calibration data may be any kind of target, such as boxes.
            subject.warnings.append(f"top-1 was not measured, since the calibration labels name no classes: {error}")
            labels = []
        return scores_for(labels)

    def stream_lengths(self) -> tuple[int, ...]:
        return stream_lengths(self._held_out()) if self._has_state else ()

    def count_unseen(self) -> int:
        calibration = read_samples(self._calibration) if self._calibration.exists() else [self._example]
        return held_back.count_unseen(self._held_out(), calibration) if count_samples(self._inputs) > 1 else 0

    def _find_held_out(self) -> None:
        self._held_back, left_out = (
            held_back.choose(self._calibration) if self._calibration.exists() else (set(), set())
        )
        if self._held_back:
            given = self._calibration.rename(self._calibration.with_suffix(".given"))
            self._write_inputs(held_back.picked(given, self._held_back, wanted=True))
            write_samples(self._calibration, held_back.picked(given, left_out, wanted=False))
            given.unlink()
        elif self._has_state:
            # With no sample to spare, a stream of known ones still shows that the state is carried rightly.
            known = list(read_samples(self._calibration)) if self._calibration.exists() else [self._example]
            repeated = itertools.islice(itertools.cycle(known), _CALLS_OF_A_REPEATED_EXAMPLE)
            stream = [Call(call, number > 0, self._feedback) for number, call in enumerate(repeated)]
            taken = while_it_can(evaluate(self._subject.module, self._in_spec, stream))
            stream = stream[: sum(1 for _ in taken)]
            self._write_inputs(stream)
            write_samples(self._calibration, stream)

    def _write_inputs(self, held_out: Iterable[Call]) -> None:
        write_samples(self._inputs, itertools.chain([self._example], held_out))

    def _held_out(self) -> Iterator[Call]:
        return itertools.islice(read_samples(self._inputs), 1, None)

    def _calls(self, samples: Iterable[Any]) -> Iterator[Call]:
        continues = False
        for sample in samples:
            if sample is not NEW_STREAM:
                yield Call(tree_leaves(sample), continues, self._feedback)
            continues = self._has_state and sample is not NEW_STREAM
