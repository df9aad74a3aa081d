"""A histogram observer's search for its range compares single elements of a tensor, up to 200,000 times."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torchao.quantization.pt2e import HistogramObserver

from toolchain.internals.speedups import Patch

_search = HistogramObserver._non_linear_param_search


def patches() -> Iterator[Patch]:
    yield HistogramObserver, "_non_linear_param_search", _search_in_numpy


def _search_in_numpy(observer: HistogramObserver) -> Any:
    """NumPy 2 compares as torch does, in float32."""
    cumsum = torch.cumsum
    with mock.patch.object(torch, "cumsum", lambda *args, **kwargs: list(cumsum(*args, **kwargs).numpy())):
        return _search(observer)
