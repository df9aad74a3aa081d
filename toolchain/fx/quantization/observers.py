"""Observers stand in a graph wherever it will be rounded, and learn the grid for that place."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import MinMaxObserver, ObserverBase

# ExecuTorch's least 16-bit step is 2**-12, which leaves a tensor of probabilities only 12 of its bits.
LEAST_STEP = 2**-16


def observer_at(node: Any) -> Any:
    is_call = isinstance(node, Node) and node.op == "call_module"
    module = node.graph.owning_module.get_submodule(node.target) if is_call else None
    return module if isinstance(module, ObserverBase) else None


def span(observer: Any, low: float, high: float, least_step: float = LEAST_STEP) -> None:
    """Gives an observer the grid that reaches from `low` to `high`."""
    limits = {"quant_min": observer.quant_min, "quant_max": observer.quant_max, "eps": least_step}
    spanning = MinMaxObserver(observer.dtype, observer.qscheme, **limits)
    spanning(torch.tensor([low, high]))
    observer.calculate_qparams = functools.partial(tuple, spanning.calculate_qparams())


@contextlib.contextmanager
def without_rounding(prepared: GraphModule) -> Iterator[None]:
    """Meanwhile each observer learns nothing, and gives a copy just as the rounding in its place will."""
    observers = [module for module in prepared.modules() if isinstance(module, ObserverBase)]
    for observer in observers:
        observer.forward = lambda value: value.clone() if torch.is_tensor(value) else value
    yield
    for observer in observers:
        del observer.forward
