"""A mask needs to be only so large that what it hides has no weight."""

import itertools

import numpy as np

from toolchain.checks.arrays import as_arrays
from toolchain.checks.distance import Distance
from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.masks import Masks
from toolchain.rules import Found, rewrite

_VALUES = (-12.0, -18.0, -27.0, -40.0, -60.0, -90.0, -135.0)
_CALLS, _EQUAL_DB = 32, 80.0


@rewrite("calibration")
def mask_no_larger_than_needed(calibration: Calibration) -> Found:
    """A mask's huge value before a softmax takes the whole quantized range of the scores."""
    if calibration.params.mask is not None or not (masks := Masks(calibration.module)).nodes:
        return None

    def outputs() -> list[np.ndarray]:
        calls = calibration.outputs(calibration.module, itertools.islice(calibration.calls(), _CALLS))
        return [array for call in calls for array in as_arrays(call)]

    def shrink() -> list[str]:
        wanted = outputs()
        for value, with_margin in itertools.pairwise(_VALUES):
            masks.set_to(value)
            pairs = zip(wanted, outputs(), strict=True)
            if all(Distance.between(reference, actual, None).snr_db >= _EQUAL_DB for reference, actual in pairs):
                masks.set_to(with_margin)  # Other data may have larger scores.
                return list(dict.fromkeys(origin(node) or node.name for node in masks.nodes))
        masks.set_to(None)  # A row that is hidden as a whole needs the huge value.
        return []

    return shrink
