"""A graph whose observers have seen the calibration data, and whose grids and weights can still be changed."""

import functools
from itertools import islice
from typing import Any

from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import HistogramObserver

from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.observers import observer_at

_SAMPLES = 16


class Calibrated:
    def __init__(self, prepared: GraphModule, calibration: Calibration) -> None:
        self.module, self.calibration = prepared, calibration
        self.nodes_of: dict[Any, list[Node]] = {}
        """Operators that only move values share one observer with their neighbours."""
        for node in prepared.graph.nodes:
            if observer := observer_at(node):
                self.nodes_of.setdefault(observer, []).append(node)
        for observer in self.nodes_of:
            if isinstance(observer, HistogramObserver):  # Its search is slow, and each bias asks for it again.
                observer.calculate_qparams = functools.cache(observer.calculate_qparams)

    @functools.cached_property
    def samples(self) -> list[tuple[Any, ...]]:
        """A few, spread over all. Data is often sorted by class."""
        step = -(-self.calibration.count // _SAMPLES)
        return list(islice(self.calibration.every_argument(), 0, None, step))
