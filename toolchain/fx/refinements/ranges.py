"""Ranges that a histogram of the values chooses badly."""

from typing import Any

import torch
from torch.fx import Node
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver

from toolchain.fx import elementwise
from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibrated import Calibrated
from toolchain.fx.quantization.observers import span
from toolchain.fx.quantization.weighted import aten, stored
from toolchain.rules import Found, refinement

_FINEST_STEP, _FEW_LEVELS = 2**-26, 128
_ROOM = 1.1
_POINTS = 4096
_SHARE_OF_A_STEP = 1 / 8


@refinement
def small_factor_in_fine_steps(calibrated: Calibrated) -> Found:
    """No step is below 2**-16, or 2**-12 in 16 bits, so a small constant factor, as in a mean, is off by percents."""
    small = {}
    for observer, (node, *others) in calibrated.nodes_of.items():
        is_factor = not others and all(reader.target == aten.mul.Tensor for reader in node.users)
        if is_factor and isinstance(observer, HistogramObserver | MinMaxObserver) and stored(node.args[0]) is not None:
            largest = float(stored(node.args[0]).abs().max())
            if _FINEST_STEP * _FEW_LEVELS < largest < float(observer.eps) * _FEW_LEVELS:
                small[node] = observer

    def refine() -> list[str]:
        for observer in small.values():
            span(observer, float(observer.min_val), float(observer.max_val), _FINEST_STEP)
        return [origin(reader) or reader.name for node in small for reader in node.users]

    return refine if small else None


@refinement
def room_in_16_bits(calibrated: Calibrated) -> Found:
    """A 16-bit range clips what lies just beyond the calibration data, although it has steps to spare."""
    calibration = calibrated.calibration
    is_ours = calibration.is_ample and not calibration.params.ranges and not calibration.state
    wide = [
        observer
        for observer, nodes in calibrated.nodes_of.items()
        if is_ours and isinstance(observer, HistogramObserver) and observer.dtype == torch.int16
        if nodes[0].args[0].op != "get_attr" and observer.min_val < observer.max_val
    ]

    def widen() -> list[str]:
        for observer in wide:
            span(observer, _ROOM * float(observer.min_val), _ROOM * float(observer.max_val))
        return [""]

    return widen if wide else None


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
