"""How much of the outputs' error each rounding causes, from one pass over the data.

A small error e in a tensor moves the outputs by J e. For a random vector r, the gradient g of r . outputs has
E[(g . e)^2] = |J e|^2. So one backward pass weighs the errors of all tensors at once.
"""

from collections import defaultdict
from collections.abc import Iterable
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

    def __init__(self, prepared: GraphModule) -> None:
        super().__init__(prepared)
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
        if not any(observer_at(source) is observer for source in node.args[0].all_input_nodes):
            value = self.tensors[node] = value if value.requires_grad else value.detach().requires_grad_()
        return value.clone()


def weighed_tensors(
    prepared: GraphModule, samples: Iterable[tuple[Any, ...]]
) -> Iterable[dict[Node, tuple[torch.Tensor, torch.Tensor]]]:
    """For each sample, what each observer rounds, and a stack of gradients. Each output counts relative to its size."""
    chance = torch.Generator().manual_seed(0)
    for sample in samples:
        run = _Unrounded(prepared)
        with torch.enable_grad():
            outputs = [
                output for output in tree_leaves(run.run(*copied(sample))) if getattr(output, "requires_grad", False)
            ]
        sizes = [output.detach().norm().clamp(min=1e-12) for output in outputs]
        stacks = []
        for _ in range(_DIRECTIONS if outputs and run.tensors else 0):
            signs = [
                (torch.randint(2, output.shape, generator=chance) * 2 - 1) / size
                for output, size in zip(outputs, sizes, strict=True)
            ]
            stacks.append(
                torch.autograd.grad(
                    outputs, list(run.tensors.values()), signs, retain_graph=True, materialize_grads=True
                )
            )
        yield {
            node: (value.detach(), torch.stack(gradients).nan_to_num(0, 0, 0))
            for (node, value), *gradients in zip(run.tensors.items(), *stacks, strict=True)
            if gradients
        }


def noise_of_each(prepared: GraphModule, samples: list[tuple[Any, ...]]) -> dict[Node, float]:
    """For each observer but those of biases, the energy of the error that it causes, over that of the outputs."""
    noise, grids = defaultdict[Node, float](float), dict[Any, Any]()
    for tensors in weighed_tensors(prepared, samples):
        for node, (value, gradients) in tensors.items():
            if (observer := observer_at(node)).dtype != torch.int32:
                if observer not in grids:
                    grids[observer] = observer.calculate_qparams()
                error = _rounded(value, observer, *grids[observer]) - value
                noise[node] += float((gradients * error).reshape(len(gradients), -1).sum(1).square().mean()) / len(
                    samples
                )
    return dict(noise)


def _rounded(value: torch.Tensor, observer: Any, scale: torch.Tensor, zero_point: torch.Tensor) -> torch.Tensor:
    sizes = [-1 if axis == getattr(observer, "ch_axis", None) else 1 for axis in range(value.dim())]
    scale, zero_point = scale.view(sizes), zero_point.view(sizes)
    return ((value / scale + zero_point).round().clamp(observer.quant_min, observer.quant_max) - zero_point) * scale
