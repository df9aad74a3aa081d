"""How much a lowered program leaves to the CPU, from the shapes in its graph."""

import math
from collections.abc import Iterable

import torch
from torch.fx import Node

from toolchain.fx import graphs
from toolchain.internals.trees import tree_leaves
from toolchain.spec.stage_reports import CpuWork

_LEFT_FACTORS = {"mm": 0, "bmm": 0, "linear": 0, "addmm": 1}


def cpu_work(nodes: Iterable[Node]) -> CpuWork:
    work = [(_elements(node), _multiply_adds(node)) for node in nodes]
    return CpuWork(sum(elements for elements, _ in work), sum(products for _, products in work))


def _elements(node: Node) -> int:
    counts = (value.numel() for value in tree_leaves(node.meta.get("val")) if torch.is_tensor(value))
    return sum(count for count in counts if isinstance(count, int))  # A count that depends on the data is unknown.


def _multiply_adds(node: Node) -> int:
    name = str(graphs.operator_name(node)).split(".")[1:2]
    if name == ["convolution"]:
        is_transposed, per_element = node.args[6], math.prod(node.args[1].meta["val"].shape[1:])
        return int(_elements(node.args[0] if is_transposed else node) * per_element)
    if name and name[0] in _LEFT_FACTORS:
        return int(_elements(node) * node.args[_LEFT_FACTORS[name[0]]].meta["val"].shape[-1])
    return 0
