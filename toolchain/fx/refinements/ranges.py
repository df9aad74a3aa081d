"""Steps are wasted on values that the next layer cannot tell apart, as those below -3 before a hardswish."""

from typing import Any

import torch
from torch.fx import Node
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver

from toolchain.fx import elementwise
from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibrated import Calibrated
from toolchain.fx.quantization.observers import span
from toolchain.rules import Found, refinement

_POINTS = 4096
_SHARE_OF_A_STEP = 1 / 8


@refinement
def range_without_flat_ends(calibrated: Calibrated) -> Found:
    """A range reaches further than the one function that reads it, such as a sigmoid, changes."""
    narrower = {}
    for observer, (node, *others) in calibrated.nodes_of.items() if calibrated.calibration.is_ample else ():
        is_learnt = isinstance(observer, HistogramObserver | MinMaxObserver) and node.args[0].op == "call_function"
        if is_learnt and not others and len(node.users) == 1 and (found := _where_it_changes(observer, *node.users)):
            narrower[node] = (observer, *found)

    def narrow() -> list[str]:
        for found in narrower.values():
            span(*found)
        return [origin(node.args[0]) or node.args[0].name for node in narrower]

    return narrow if narrower else None


def _where_it_changes(observer: Any, reader: Node) -> tuple[float, float] | None:
    if (function := elementwise.function_of(reader)) is None:
        return None
    scale, zero_point = observer.calculate_qparams()
    points = (torch.linspace(observer.quant_min, observer.quant_max, _POINTS) - zero_point) * scale
    if not (results := function(points.clone())).isfinite().all():
        return None
    tolerance = _SHARE_OF_A_STEP * (results.max() - results.min()) / (observer.quant_max - observer.quant_min)
    from_first, from_last = (((results - end).abs() > tolerance).nonzero() for end in (results[0], results[-1]))
    if not (len(from_first) and len(from_last)):
        return None
    first, last = int(from_first.min()) - 1, int(from_last.max()) + 1
    return (float(points[first]), float(points[last])) if last - first < 0.95 * _POINTS else None
