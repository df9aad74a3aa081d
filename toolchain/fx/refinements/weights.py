"""Rounds a layer's weights one after another, and lets the later ones and the bias make up for each error.

Inputs that go together, as neighbouring pixels do, then cancel most of it. The method is that of GPTQ (Frantar and
others, 2022). torchao has it only for linear layers in its own tensor formats.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, listed
from toolchain.fx.graphs import origin, short_name
from toolchain.fx.quantization.calibrated import Calibrated
from toolchain.fx.quantization.observers import observer_at, without_rounding
from toolchain.fx.quantization.weighted import WEIGHTED, aten, stored, watch
from toolchain.rules import Found, refinement

# The time grows with the cube of a filter's size. Larger filters only have their bias corrected.
_LARGEST_FILTER = 1200
_ROWS_OF_A_SAMPLE = 128
_BLOCK = 64


@refinement
def bias_that_fits(calibrated: Calibrated) -> Found:
    """A bias is clipped to 32 bits where the input and the weights have fine steps, mostly in 16a8w.

    Those weights get steps that are just coarse enough.
    """
    coarser = {}
    for node in calibrated.module.graph.nodes:
        observers = list(map(observer_at, node.args[:3])) if short_name(node).startswith(("conv", "linear")) else []
        if len(observers) == 3 and all(observers) and (bias := stored(node.args[2].args[0])) is not None:
            (step, _), (steps, zero_points) = observers[0].calculate_qparams(), observers[1].calculate_qparams()
            # Half of the range is left for the sum that the bias is added to.
            least = bias.abs().float() / step / 2**30
            least = least if len(least) == len(steps) else least.max()
            if (least > steps).any():
                coarser[node] = (observers[1], (steps.maximum(least), zero_points))

    def coarsen() -> list[str]:
        for observer, grid in coarser.values():
            observer.calculate_qparams = functools.partial(tuple, grid)
        return [origin(node) or node.name for node in coarser]

    return coarsen if coarser else None


@refinement
def weights_rounded_together(calibrated: Calibrated) -> Found:
    """Weights and biases are chosen so that a layer's results change least, and not each weight."""
    calibration = calibrated.calibration
    if not (calibration.is_ample or calibration.params.correct_bias):
        return None
    layers = [_Layer(node) for node in calibrated.module.graph.nodes if _has_weights_of_its_own(node)]

    def round_them() -> list[str]:
        def see(node: Node, value: Any) -> None:
            for layer in readers.get(node, ()):
                layer.add(value)

        readers: dict[Node, list[_Layer]] = {}
        for layer in layers:
            readers.setdefault(layer.node.args[0], []).append(layer)
        with without_rounding(calibrated.module):
            watch(calibrated.module, calibrated.samples, see)
        for layer in layers:
            layer.round()
        return [""]

    return round_them if layers else None


def _has_weights_of_its_own(node: Node) -> bool:
    if node.target not in WEIGHTED or not observer_at(node.args[1]):
        return False
    observed = [given for given in node.args[1:3] if given is not None]
    sources = [given.args[0] if observer_at(given) else given for given in observed]
    names = [other.target for other in node.graph.find_nodes(op="get_attr")]
    return all(len(given.users) == 1 for given in (*observed, *sources)) and all(
        source.op == "get_attr" and names.count(source.target) == 1 for source in sources
    )


class _Layer:
    def __init__(self, node: Node) -> None:
        self.node, self._given = node, arguments(node)
        self._sources = [
            given.args[0] if observer_at(given) else given for given in node.args[1:3] if given is not None
        ]
        self._weight = stored(self._sources[0])
        self._groups, self._size = self._given.get("groups", 1), self._weight[0].numel()
        self._rows: list[torch.Tensor] = []
        self._chance = torch.Generator().manual_seed(0)

    def add(self, x: torch.Tensor) -> None:
        """Keeps some of what the filters meet, as rows for each group."""
        if self.node.target == aten.linear.default:
            rows = x.reshape(-1, self._size)
            rows = rows[torch.randperm(len(rows), generator=self._chance)[:_ROWS_OF_A_SAMPLE]]
        else:
            rows = self._windows(x)
        self._rows.append(rows.reshape(len(rows), self._groups, self._size).transpose(0, 1))

    def round(self) -> None:
        observer, rows = observer_at(self.node.args[1]), torch.cat(self._rows, 1).float()
        if not rows.isfinite().all() or not rows.numel():
            return
        steps = observer.calculate_qparams()[0].expand(len(self._weight)).reshape(self._groups, -1, 1)
        weights = self._weight.float().reshape(self._groups, -1, self._size)
        has_bias, mean = len(self._sources) > 1, rows.mean(1, keepdim=True)
        if self._size <= _LARGEST_FILTER:
            levels = _levels(weights / steps, rows - mean if has_bias else rows, observer.quant_min, observer.quant_max)
        else:
            levels = (weights / steps).round().clamp(observer.quant_min, observer.quant_max)
        if has_bias:
            self._store(1, stored(self._sources[1]) - ((levels * steps - weights) * mean).sum(2).flatten())
        self._store(0, (levels * steps).view_as(self._weight))

    def _windows(self, x: torch.Tensor) -> torch.Tensor:
        kernel = self._weight.shape[2:]
        stride, padding, dilation = (
            listed(self._given[name], len(kernel)) for name in ("stride", "padding", "dilation")
        )
        x = torch.nn.functional.pad(
            x if x.dim() == self._weight.dim() else x[None], [side for side in reversed(padding) for _ in "ab"]
        )
        for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True), 2):
            x = x.unfold(axis, gap * (size - 1) + 1, step)[..., ::gap]
        windows = x.movedim(1, len(kernel) + 1)
        places = windows.shape[: len(kernel) + 1]
        picked = torch.randperm(math.prod(places), generator=self._chance)[:_ROWS_OF_A_SAMPLE]
        return windows[torch.unravel_index(picked, places)]

    def _store(self, position: int, value: torch.Tensor) -> None:
        """The old tensor stays as it is, since another layer may have it under another name."""
        owner, _, name = self._sources[position].target.rpartition(".")
        module = self.node.graph.owning_module.get_submodule(owner)
        old = getattr(module, name)
        value = value.to(old.dtype)
        setattr(module, name, torch.nn.Parameter(value, False) if isinstance(old, torch.nn.Parameter) else value)


def _levels(exact: torch.Tensor, rows: torch.Tensor, lowest: int, highest: int) -> torch.Tensor:
    """`exact` has the weights in steps, and `rows` their inputs, both for each group."""
    count, size = rows.shape[1:]
    products = rows.transpose(1, 2) @ rows
    energies = products.diagonal(dim1=1, dim2=2)
    # The fewer the rows, the less their likeness is believed.
    energies += energies * (0.01 + 0.1 * size / count) + 1e-3 * energies.mean(1, keepdim=True) + 1e-20
    # The strongest inputs go first, while there are most others to make up for them.
    order = energies.argsort(1, descending=True)
    products = products.take_along_dim(order[:, :, None], 1).take_along_dim(order[:, None], 2)
    # With products = U D U^T and U upper triangular, column k of U tells how much of each earlier error k takes over.
    factor = torch.linalg.cholesky(products.flip(1, 2)).flip(1, 2)
    shares = (factor / factor.diagonal(dim1=1, dim2=2)[:, None]).transpose(1, 2).contiguous().numpy()
    wanted = exact.take_along_dim(order[:, None], 2).transpose(1, 2).contiguous().numpy()
    errors = np.zeros_like(wanted)
    for start in range(0, size, _BLOCK):
        block = slice(start, start + _BLOCK)
        aims = wanted[:, block] + shares[:, block, :start] @ errors[:, :start]
        for at in range(start, min(start + _BLOCK, size)):
            aim = aims[:, at - start] + (shares[:, at : at + 1, start:at] @ errors[:, start:at])[:, 0]
            errors[:, at] = wanted[:, at] - aim.round().clip(lowest, highest)
    return torch.from_numpy(wanted - errors).round().transpose(1, 2).take_along_dim(order.argsort(1)[:, None], 2)
