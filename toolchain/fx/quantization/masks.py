"""A mask hides scores from a softmax by a huge constant, which then takes up the whole of their quantized range."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from toolchain.fx.editing import arguments
from toolchain.fx.graphs import short_name
from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.weighted import store, stored
from toolchain.spec.errors import DataError

_HUGE = 1000
_SOFTMAXES = {"softmax", "_softmax", "_safe_softmax", "log_softmax"}
_CARRY_A_MASK = {"add", "sub", "rsub", "mul", "neg", "masked_fill", "where", "full", "full_like", "scalar_tensor"}
_CARRY_A_MASK |= {"view", "reshape", "unsqueeze", "expand", "repeat", "slice", "select", "to", "clone", "triu", "alias"}
_CARRY_A_MASK |= {"lift_fresh_copy", "detach", "contiguous", "permute", "transpose"}


def has_mask(module: GraphModule) -> bool:
    return any(_huge_constants(module))


class Masks:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._given = {(node, at): _value(node.args[at]) for node, at in _huge_constants(module)}
        self.nodes = [node for node, _ in self._given]

    def set_to(self, value: float | None) -> None:
        """Each huge constant keeps its sign, since a mask may be subtracted. None puts them back."""
        for (node, position), given in self._given.items():
            if not torch.is_tensor(given):
                node.update_arg(position, given if value is None else math.copysign(value, given))
            else:
                store(
                    node, position, given if value is None else given.where(given.abs() < _HUGE, -value * given.sign())
                )
        self._module.recompile()


def bring_into_range(calibration: Calibration) -> None:
    if not (masks := Masks(calibration.module)).nodes:
        raise DataError("its .tuning.toml sets `mask`, but no huge constant reaches a softmax; remove that key")
    masks.set_to(calibration.params.mask)


def _value(argument: Any) -> Any:
    return stored(argument) if isinstance(argument, Node) else argument


def _huge_constants(module: GraphModule) -> Iterator[tuple[Node, int]]:
    pending, seen = [], set()
    for node in module.graph.nodes:
        if _kind(node) in _SOFTMAXES:
            pending.append(node.args[0])
        elif _kind(node) == "scaled_dot_product_attention" and (mask := arguments(node)["attn_mask"]):
            pending.append(mask)
            if mask in node.args and _is_huge(stored(mask)):
                yield node, node.args.index(mask)
    while pending:
        if (node := pending.pop()) not in seen and _kind(node) in _CARRY_A_MASK:
            seen.add(node)
            pending += node.all_input_nodes
            for position, given in enumerate(node.args):
                # An integer is a value only to these; to the others it is an axis or a size.
                is_value = isinstance(given, float) or (type(given) is int and _kind(node) in ("mul", "masked_fill"))
                if _is_huge(torch.tensor(float(given)) if is_value else stored(given)):
                    yield node, position


def _kind(node: Node) -> str:
    return short_name(node).removesuffix("_")


def _is_huge(tensor: Any) -> bool:
    return tensor is not None and tensor.is_floating_point() and bool((tensor.abs() >= _HUGE).any())
