"""Outputs that name classes: the top class of each prediction, and how often two versions agree on it."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from toolchain.checks.chance import is_too_many
from toolchain.checks.outputs import Outputs
from toolchain.spec.stage_reports import Scores

USUAL_TOP1_DROP = 0.02
USUAL_DISAGREEMENT = 0.05
_FEWEST_OF_A_CLASS = 20
_FEWEST_IN_A_SAMPLE = 8


def scores_in(outputs: Outputs, likely_axis: int | None, label_count: int | None) -> Scores:
    """Decides which axis of the first output holds the classes. Labels settle it where their number fits one axis."""
    shape = outputs.example[0].shape
    usual = len(shape) - 1 if len(shape) < 3 or (len(shape) == 3 and shape[-1] > 1) else 1
    axes = [axis for axis in (likely_axis if len(shape) > 2 else None, usual) if axis is not None and shape]
    values = math.prod(shape) * sum(map(len, outputs.column(0, held_out=True)))
    fitting = [axis for axis in (*axes, *range(1, len(shape))) if label_count and values == label_count * shape[axis]]
    axis = next(iter(fitting or ([] if values == label_count else axes)), None)
    if axis is not None and shape[axis] > 1:
        return Scores(shape[axis], axis)
    is_probability = all(((block[0] >= 0) & (block[0] <= 1)).all() for block in outputs.all_blocks())
    return Scores(2, threshold=0.5 if is_probability else 0.0)


def top_classes(outputs: Outputs, scores: Scores) -> np.ndarray:
    """Gives the class of each prediction that the first output makes on the held-out samples."""

    def classes(block: np.ndarray) -> np.ndarray:
        if scores.axis is not None:
            return np.asarray(block.argmax(axis=scores.axis + 1))
        return block if scores.threshold is None else block > scores.threshold

    return np.concatenate([classes(block).ravel().astype(np.int64) for block in outputs.column(0, held_out=True)])


def wrong_indices(pairs: Iterable[tuple[np.ndarray, np.ndarray]], least_percent: float | None) -> str | None:
    """Class 3 is no nearer to class 4 than class 9 is, so indices are only equal or not."""
    given, lost = Counter[int](), Counter[int]()
    shares: list[float] = []
    for wanted, found in pairs:
        differs = wanted != found
        for counter, classes in ((given, wanted), (lost, wanted[differs])):
            counter.update(dict(zip(*np.unique(classes.astype(np.int64), return_counts=True), strict=True)))
        if wanted[0].size >= _FEWEST_IN_A_SAMPLE:
            shares += differs.reshape(len(wanted), -1).mean(1).tolist()
    total, differing = given.total(), lost.total()
    counted = f"other indices than float in {differing} of {total} places"
    if least_percent is not None:
        return (
            f"{counted}, so below {least_percent:g}% agree" if 100 * differing > (100 - least_percent) * total else None
        )
    if is_too_many(differing, total, USUAL_DISAGREEMENT):
        return counted
    if max(shares, default=0) > 0.5:
        return f"other indices than float in {max(shares):.0%} of sample {shares.index(max(shares))}"
    for index, count in given.items():
        if count >= _FEWEST_OF_A_CLASS and lost[index] > count / 2:
            return f"another index in {lost[index]} of the {count} places where float has {index}"
    return None
