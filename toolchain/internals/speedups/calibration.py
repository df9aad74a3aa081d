"""A histogram observer's search for its range takes up to 100,000 steps, and nearly all of them move neither end."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchao.quantization.pt2e import HistogramObserver

from toolchain.internals.speedups import Patch

_STEP = 1e-5
_search = HistogramObserver._non_linear_param_search


def patches() -> Iterator[Patch]:
    yield HistogramObserver, "_non_linear_param_search", _search_without_idle_steps


@functools.cache
def _upper_quantiles() -> np.ndarray:
    """They are subtracted one by one, so that they round as torchao's do."""
    return np.subtract.accumulate(np.r_[1.0, np.full(round(1 / _STEP) + 2, _STEP)])


def _search_without_idle_steps(observer: HistogramObserver) -> Any:
    """Narrows the range from whichever end a step of its quantile moves further, for as long as the error falls."""
    total, below = observer.histogram.sum().item(), observer.histogram.cumsum(0).numpy()
    if below.dtype != np.float32 or len(below) != observer.bins or not math.isfinite(total):
        return _search(observer)
    uppers, lower, step = _upper_quantiles(), 0.0, 0
    counts = (uppers * total).astype(np.float32)
    start, end, least = 0, observer.bins - 1, math.inf
    while lower < uppers[step] and start < end:
        left = int(np.clip(below.searchsorted(np.float32((lower + _STEP) * total)), start, end))
        right = int(np.clip(below.searchsorted(counts[step + 1], "right") - 1, start, end))
        if left - start > end - right:
            tried, lower = (left, end), lower + _STEP
        elif right < end:
            tried, step = (start, right), step + 1
        else:
            # Nothing moves until the upper quantile has fallen below the last bin.
            step = min(int(np.count_nonzero(counts >= below[end])) - 1, len(uppers) - 2)
            continue
        if (error := observer._compute_quantization_error(*tried)) > least:
            break
        (start, end), least = tried, error
    width: torch.Tensor = (observer.max_val - observer.min_val) / observer.bins
    return observer.min_val + width * start, observer.min_val + width * (end + 1)
