"""What the exported graph says about its outputs: which of them are indices, and where the first has its classes."""

import operator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from toolchain.fx.editing import arguments, shape
from toolchain.internals.fx import is_view

_GIVE_INDICES = ("argmax", "argmin", "argsort")
_GIVE_VALUES_AND_INDICES = ("max", "min", "topk", "sort", "median", "mode", "kthvalue")
_SCORE_THE_LAST_AXIS = ("linear", "matmul", "addmm", "mm", "bmm")


def user_outputs(program: ExportedProgram) -> list[Any]:
    """The outputs that have a position among the arrays."""
    outputs = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    return [node for node, spec in outputs if spec.kind == OutputKind.USER_OUTPUT and node is not None]


def index_outputs(program: ExportedProgram) -> dict[int, int]:
    """For each output that holds indices, such as those of an argmax, how many there are to choose from."""
    counts = (_index_count(node) for node in user_outputs(program))
    return {position: count for position, count in enumerate(counts) if count}


def class_axis(program: ExportedProgram) -> int | None:
    """Follows the features of the last softmax, linear layer or convolution to an axis of the first output."""
    node, later = user_outputs(program)[0], []
    while _is_tensor(node) and (axis := _scored_axis(node)) is None:
        later.append(node)
        node = next(iter(node.all_input_nodes), None)
    if not _is_tensor(node):
        return None
    for reader in reversed(later):
        if axis is not None:
            node, axis = reader, _axis_after(reader, shape(node), axis)
    return axis


def _index_count(node: Any) -> int | None:
    while _is_tensor(node) and node.all_input_nodes:
        source = node.all_input_nodes[0]
        if _name(node) in _GIVE_INDICES:
            return _choices(node)
        if node.target == operator.getitem:
            return _choices(source) if _name(source) in _GIVE_VALUES_AND_INDICES and node.args[1] == 1 else None
        if node.meta["val"].is_floating_point() and not (is_view(node) or _name(node) == "_to_copy"):
            return None
        node = source
    return None


def _choices(node: Node) -> int:
    values, axis = node.all_input_nodes[0].meta["val"], arguments(node).get("dim")
    return int(values.numel() if axis is None or not values.dim() else values.shape[axis])


def _scored_axis(node: Node) -> int | None:
    name, rank = _name(node), len(shape(node))
    if rank and name.endswith("softmax"):
        return int(node.args[1]) % rank
    if name in _SCORE_THE_LAST_AXIS and rank:
        return rank - 1
    return rank - len(shape(node.args[1])) + 1 if name.startswith("conv") and _is_tensor(node.args[1]) else None


def _axis_after(reader: Node, before: tuple[int, ...], axis: int) -> int | None:
    after, rank = shape(reader), len(before)
    if _name(reader) == "permute":
        return [source % rank for source in reader.args[1]].index(axis)
    if _name(reader) == "transpose":
        first, second = (swapped % rank for swapped in reader.args[1:3])
        return {first: second, second: first}.get(axis, axis)
    if len(after) == rank and after[axis] == before[axis]:
        return axis
    return after.index(before[axis]) if after.count(before[axis]) == 1 else None


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def _is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and torch.is_tensor(node.meta.get("val"))
