"""How much of the outputs' error each rounding causes, from one pass over the data.

A small error e in a tensor moves the outputs by J e. For a random vector r, the gradient g of r . outputs has
E[(g . e)^2] = |J e|^2. So one backward pass weighs the errors of all tensors at once.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from toolchain.data.samples import copied
from toolchain.fx import elementwise
from toolchain.fx.quantization.observers import observer_at
from toolchain.internals.trees import tree_leaves

_DIRECTIONS = 2


class _Unrounded(Interpreter):
    """Runs a graph that has observers in float, and keeps what each observer would round."""

    def __init__(self, prepared: GraphModule, weights: Collection[Node]) -> None:
        super().__init__(prepared)
        self._weights = weights
        self.tensors: dict[Node, torch.Tensor] = {}

    def run_node(self, node: Node) -> Any:
        if node.target == elementwise.LOOKUP:
            return elementwise.compute(node.args[1], self.env[node.args[0]])
        if (observer := observer_at(node)) is None:
            return super().run_node(node)
        value = self.env[node.args[0]]
        if not torch.is_tensor(value) or not value.is_floating_point():
            return value
        # What only moves values that lie on this grid already rounds nothing.
        is_moved = any(observer_at(source) is observer for source in node.args[0].all_input_nodes)
        is_activation = observer.dtype == torch.int8 and node.args[0].op != "get_attr" and not is_moved
        if node in self._weights if self._weights else is_activation:
            value = self.tensors[node] = value if value.requires_grad else value.detach().requires_grad_()
        return value.clone()


def noise_of_each(prepared: GraphModule, samples: list[tuple[Any, ...]]) -> dict[Node, float]:
    """For each activation of 8 bits, the energy of the error that its rounding causes, over that of the outputs."""
    noise, grids = defaultdict[Node, float](float), functools.cache(lambda observer: observer.calculate_qparams())
    for node, value, gradients in _gradients(prepared, samples):
        error = _error(value, observer_at(node), *grids(observer_at(node)))
        noise[node] += sum(float((gradient * error).nan_to_num(0, 0, 0).sum()) ** 2 for gradient in gradients)
    return {node: energy / (len(samples) * _DIRECTIONS) for node, energy in noise.items()}


def noise_of_weights(
    prepared: GraphModule, samples: list[tuple[Any, ...]], steps: dict[Node, Any]
) -> dict[Node, float]:
    """The same for weights, if each channel were rounded at random to its step."""
    noise = dict.fromkeys(steps, 0.0)
    for node, _, gradients in _gradients(prepared, samples, steps):
        by_channel = sum(gradient.nan_to_num(0, 0, 0).square().flatten(1).sum(1) for gradient in gradients)
        noise[node] += float((by_channel * steps[node] ** 2).sum()) / (12 * len(samples) * _DIRECTIONS)
    return noise


def _gradients(
    prepared: GraphModule, samples: list[tuple[Any, ...]], weights: Collection[Node] = ()
) -> Iterator[tuple[Node, torch.Tensor, tuple[torch.Tensor, ...]]]:
    """For each sample and each of the `weights`, or else each activation: its value, and its gradients."""
    chance = torch.Generator().manual_seed(0)
    for sample in samples:
        run = _Unrounded(prepared, weights)
        with torch.enable_grad():
            results = tree_leaves(run.run(*copied(sample)))
        outputs, tensors = [result for result in results if getattr(result, "requires_grad", False)], run.tensors
        found = []
        for _ in range(_DIRECTIONS if outputs and tensors else 0):
            # Each output counts in proportion to its own size.
            signs = [_signs(output, chance) / output.detach().norm().clamp(min=1e-12) for output in outputs]
            found.append(
                torch.autograd.grad(outputs, [*tensors.values()], signs, retain_graph=True, materialize_grads=True)
            )
        for (node, value), gradients in zip(tensors.items(), zip(*found, strict=True), strict=False):
            yield node, value.detach(), gradients


def _signs(like: torch.Tensor, chance: torch.Generator) -> torch.Tensor:
    return torch.randint(2, like.shape, generator=chance) * 2 - 1


def _error(value: torch.Tensor, observer: Any, scale: torch.Tensor, zero_point: torch.Tensor) -> torch.Tensor:
    levels = (value / scale + zero_point).round().clamp(observer.quant_min, observer.quant_max)
    return ((levels - zero_point) * scale).view_as(value) - value
