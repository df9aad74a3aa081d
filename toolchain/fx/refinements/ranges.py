"""A histogram weighs all values of a tensor alike, although the outputs hang on some and ignore others."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx import elementwise
from toolchain.fx.quantization.calibrated import Calibrated
from toolchain.fx.quantization.noise import weighed_tensors
from toolchain.fx.quantization.observers import observer_at, span
from toolchain.rules import Found, refinement

_BINS = 512
_SHARES_OF_THE_RANGE = torch.linspace(1, 0.3, 15)
# Other data reaches further than the few samples did, so clipping must win by this factor.
_CAUTION = 4.0
_POINTS_OF_A_FUNCTION = 4096


@refinement
def ranges_by_their_effect(calibrated: Calibrated) -> Found:
    """A range is clipped where that moves the outputs least, and where the function that reads it is flat."""
    calibration = calibrated.calibration
    if calibration.params.ranges or calibration.state or not calibration.is_ample:
        return None

    def choose() -> list[str]:
        effects = {
            observer: _Effect(observer, *_range_that_matters(observer, calibrated.nodes_of[observer]))
            for observer in calibrated.activations()
        }
        for tensors in weighed_tensors(calibrated.module, calibrated.samples):
            for node, (values, gradients) in tensors.items():
                if effect := effects.get(observer_at(node)):
                    effect.add(values, gradients)
        for observer, effect in effects.items():
            span(observer, *effect.best_range())
        return [""]

    return choose


class _Effect:
    """The gradients of the outputs, summed over the values in each bin."""

    def __init__(self, observer: Any, low: float, high: float) -> None:
        self._low, self._high, self._levels = min(low, 0), max(high, 0), observer.quant_max - observer.quant_min
        self._is_symmetric = observer.qscheme == torch.per_tensor_symmetric
        self._squares, self._sums = torch.zeros(_BINS), list[torch.Tensor]()

    def add(self, values: torch.Tensor, gradients: torch.Tensor) -> None:
        places = (values.flatten() - self._low) * (_BINS / max(self._high - self._low, 1e-30))
        bins = places.nan_to_num().clamp(0, _BINS - 1).long()
        for gradient in gradients.reshape(len(gradients), -1):
            self._sums.append(torch.bincount(bins, gradient, _BINS).float())
            self._squares += torch.bincount(bins, gradient.square(), _BINS)

    def best_range(self) -> tuple[float, float]:
        if not self._squares.any():
            return self._low, self._high
        edges = torch.linspace(self._low, self._high, _BINS + 1)
        lows, highs = self._low * _SHARES_OF_THE_RANGE, self._high * _SHARES_OF_THE_RANGE
        below, above = (
            self._clipping((lows[:, None] - edges[:-1]).relu()),
            self._clipping((edges[1:] - highs[:, None]).relu()),
        )
        widths = 2 * torch.maximum(-lows[:, None], highs) if self._is_symmetric else highs - lows[:, None]
        rounding = (widths / self._levels).square() / 12 * self._squares.sum()
        row, column = divmod(int((_CAUTION * (below[:, None] + above) + rounding).argmin()), len(highs))
        return float(lows[row]), float(highs[column])

    def _clipping(self, errors: torch.Tensor) -> torch.Tensor:
        """Clipped values all err to one side, so their errors may add up in size, and not only in energy."""
        return torch.maximum(errors.square() @ self._squares, (errors @ torch.stack(self._sums).T).square().sum(1))


def _range_that_matters(observer: Any, nodes: list[Node]) -> tuple[float, float]:
    """Leaves out the ends at which the one function that reads the tensor, such as a sigmoid, no longer changes."""
    low, high = float(observer.min_val), float(observer.max_val)
    readers = [reader for node in nodes for reader in node.users]
    if len(readers) != 1 or (function := elementwise.function_of(readers[0])) is None:
        return low, high
    points = torch.linspace(low, high, _POINTS_OF_A_FUNCTION)
    if not (results := function(points.clone())).isfinite().all():
        return low, high
    tolerance = (results.max() - results.min()) / (observer.quant_max - observer.quant_min) / 8
    moved = [((results - end).abs() > tolerance).nonzero() for end in (results[0], results[-1])]
    if not all(map(len, moved)):
        return low, high
    return float(points[moved[0].min() - 1]), float(points[moved[1].max() + 1])
