"""A model's values as NumPy arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

NO_LABEL = -1


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach()
        if value.is_floating_point() and value.itemsize < 4:  # NumPy lacks most of these; float32 holds them exactly.
            value = value.float()
        value = value.contiguous().numpy()
    return np.asarray(value)


def as_arrays(outputs: Iterable[Any]) -> list[np.ndarray]:
    return [as_array(value) for value in outputs if value is not None]
