"""Labels as people have them, and as the numbers of classes."""

import itertools
import os
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from toolchain.checks.arrays import NO_LABEL
from toolchain.checks.classes import top_classes
from toolchain.checks.outputs import Outputs
from toolchain.data import data_files
from toolchain.data.data_folders import FolderName, files_in
from toolchain.data.limits import MOST_SAMPLES
from toolchain.spec.errors import DataError, mistakes_in, suggestion
from toolchain.spec.stage_reports import Scores


@mistakes_in("data")
def given_labels(given: Any) -> list[Any]:
    """Reads the labels that are given apart from the samples: in a function, a file, a folder or an iterable."""
    given = given() if callable(given) else given
    found: list[Any] = []
    if isinstance(given, str | os.PathLike):
        name = str(given)
        for file in [Path(given)] if os.path.isfile(given) else [file for file, _ in files_in(Path(given), print)]:
            with data_files.explained(file):
                found += flat(data_files.read_labels(file))
    elif isinstance(given, Mapping | Set) or not (hasattr(given, "__iter__") or hasattr(given, "__getitem__")):
        raise DataError(f"`labels` must be a list in the order of the samples, or a path, not {type(given).__name__}")
    else:
        name, found = "`labels`", list(itertools.islice(given, MOST_SAMPLES + 1))
        if len(found) > MOST_SAMPLES:
            raise DataError(f"`labels` has more than {MOST_SAMPLES:,} items, which is the limit")
    if not found:
        raise DataError(f"{name} is empty; give a label for each held-out sample")
    return found


def flat(labels: Any) -> list[Any]:
    return [labels] if isinstance(labels, str) else list(np.asarray(labels).ravel().tolist())


def class_numbers(
    labels: list[Any], outputs: Outputs, scores: Scores, classes: Sequence[str] | None, others: Sequence[Any] = ()
) -> np.ndarray:
    """A label of None marks a call in mid-stream, which is not judged. `others` may name further classes."""
    if not outputs.has_held_out:
        raise DataError("there are labels, but no held-out data for them to describe")
    labels = [single for label in labels for single in flat(label)]
    if all(label is None for label in labels):
        raise DataError("the labels are empty; give one for each held-out sample")
    predictions, count = top_classes(outputs, scores), scores.classes
    if len(labels) != len(predictions):
        raise DataError(f"there are {len(labels)} labels for the {len(predictions)} predictions on the held-out data")
    known = dict.fromkeys((*labels, *(single for label in others for single in flat(label))))
    numbers = _numbered([label for label in known if label is not None], count, classes)
    if wrong := [at for at, label in enumerate(labels) if label is not None and not 0 <= numbers[label] < count]:
        raise DataError(
            f"label {wrong[0]} is {labels[wrong[0]]}, but the model's first output scores {count} classes, "
            f"from 0 to {count - 1}; {len(wrong)} of the {len(labels)} labels lie outside"
        )
    return np.array([NO_LABEL if label is None else numbers[label] for label in labels], np.int64)


def _numbered(distinct: list[Any], count: int, classes: Sequence[str] | None) -> dict[Any, int]:
    names = [label for label in distinct if isinstance(label, str)]
    if classes is not None:
        classes = list(map(str, classes))
    elif names and all(isinstance(name, FolderName) and name.isdecimal() for name in names):
        classes = _numbered_folders(names, count)
    elif not all(name.replace(".", "", 1).isdecimal() for name in names):
        if len(names) != count:  # A class that is missing would shift the numbers of those after it.
            found = f"{len(names)} names, such as {names[0]!r}, but the model scores {count} classes"
            raise DataError(f"the labels have {found}; give the Case classes=[...], in the order of the scores")
        classes = sorted(names)
    numbers: dict[Any, int] = {}
    for label in distinct:
        if classes is not None and isinstance(label, str):
            if label not in classes:
                raise DataError(f"the label {label!r} is none of the Case's classes.{suggestion(label, classes)}")
            numbers[label] = classes.index(label)
        elif not isinstance(label, int | float | str) or not float(label).is_integer():
            raise DataError(f"labels must be whole numbers or names, one class for each sample, not {label!r}")
        else:
            numbers[label] = int(float(label))
    return numbers


def _numbered_folders(names: list[str], count: int) -> list[str]:
    """The classes in order, if that is the same by value and as text, which is how torchvision's ImageFolder sorts."""
    by_value = sorted(names, key=int)
    advice = "give the Case classes=[...], in the order of the scores"
    if len(names) != count:
        # Only folders that start at 0 show which numbers the missing classes have.
        by_value = [str(number).zfill(len(by_value[0])) for number in range(count) if int(by_value[0]) == 0]
        if not set(names) <= set(by_value):
            found = f"{len(names)} class folders, such as {names[0]}, but the model scores {count} classes"
            raise DataError(f"there are {found}; {advice}")
    if swapped := next((pair for pair in itertools.pairwise(by_value) if pair[0] > pair[1]), None):
        raise DataError(
            f"the class folder {swapped[0]} comes before {swapped[1]} by value, but after it as text, "
            f"which is how torchvision's ImageFolder numbers classes; {advice}"
        )
    return by_value
