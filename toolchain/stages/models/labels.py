"""Labels as people have them, and as the numbers of classes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolchain.checks.arrays import NO_LABEL
from toolchain.checks.classes import top_classes
from toolchain.checks.outputs import Outputs
from toolchain.spec.errors import DataError, mistakes_in, suggestion
from toolchain.spec.stage_reports import Scores
from toolchain.stages.models import data_files
from toolchain.stages.models.data_folders import files_in


@mistakes_in("data")
def given_labels(given: Any) -> list[Any]:
    """Those that are given apart from the samples: in a function, a file, a folder or anything that can be iterated."""
    given = given() if callable(given) else given
    if not isinstance(given, str | os.PathLike):
        return list(given)
    found: list[Any] = []
    for file in [Path(given)] if os.path.isfile(given) else [file for file, _ in files_in(Path(given), print)]:
        with data_files.explained(file):
            found += flat(data_files.read_labels(file))
    return found


def flat(labels: Any) -> list[Any]:
    return list(np.asarray(labels).ravel().tolist())


def class_numbers(labels: list[Any], outputs: Outputs, scores: Scores, classes: Sequence[str] | None) -> np.ndarray:
    """A label of None marks a call in mid-stream, which is not judged."""
    if not outputs.has_held_out:
        raise DataError("there are labels, but no held-out data for them to describe")
    labels, predictions = [one for label in labels for one in flat(label)], top_classes(outputs, scores)
    if len(labels) != len(predictions):
        raise DataError(f"there are {len(labels)} labels for the {len(predictions)} predictions on the held-out data")
    count = scores.classes
    numbers = _numbered(list(dict.fromkeys(label for label in labels if label is not None)), count, classes)
    if wrong := [at for at, label in enumerate(labels) if label is not None and not 0 <= numbers[label] < count]:
        raise DataError(
            f"label {wrong[0]} is {labels[wrong[0]]}, but the model's first output scores {count} classes, "
            f"from 0 to {count - 1}; {len(wrong)} of the {len(labels)} labels lie outside"
        )
    return np.array([NO_LABEL if label is None else numbers[label] for label in labels], np.int64)


def _numbered(distinct: list[Any], count: int, classes: Sequence[str] | None) -> dict[Any, int]:
    names = [label for label in distinct if isinstance(label, str)]
    if names and classes is None and not all(name.replace(".", "", 1).isdecimal() for name in names):
        if len(names) != count:  # A class that is missing would shift the numbers of those after it.
            found = f"{len(names)} names, such as {names[0]!r}, but the model scores {count} classes"
            raise DataError(f"the labels have {found}; give the Case classes=[...], in the order of the scores")
        classes = sorted(names)
    numbers: dict[Any, int] = {}
    for label in distinct:
        if classes is not None and isinstance(label, str):
            if label not in classes:
                raise DataError(f"the label {label!r} is none of the Case's classes.{suggestion(label, classes)}")
            numbers[label] = list(classes).index(label)
        elif not isinstance(label, int | float | str) or not float(label).is_integer():
            raise DataError(f"labels must be whole numbers or names, one class for each sample, not {label!r}")
        else:
            numbers[label] = int(float(label))
    return numbers
