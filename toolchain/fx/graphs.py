"""Exported programs as files whose bytes depend on the graph alone."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from toolchain.internals.fx import is_changed, is_erased
from toolchain.internals.speedups import applying, code_generation, fake_tensors, files, repeated
from toolchain.internals.trees import tree_leaves, tree_unflatten
from toolchain.rules import Driver, Phase
from toolchain.spec.stage_reports import Grid, NonFiniteWeight

# Every later stage carries `stack_trace` along, so it is where a node keeps the name that it had at export.
_ORIGIN = 'File "exported.pt2", line 1, in {}'
_ORIGIN_PATTERN = re.compile(_ORIGIN.format(r"([\w.]+)"))
_MOST_ROUNDS = 4

LIBRARY = torch.library.Library("lowerit", "DEF")
LIBRARY.define("handoff(Tensor state, str buffer, str method) -> Tensor")
LIBRARY.impl("handoff", lambda state, buffer, method: state.clone(), "CompositeExplicitAutograd")
HANDOFF = torch.fx.node.has_side_effect(torch.ops.lowerit.handoff.default)
"""Gives a buffer's value to the next method of a model that has several. See methods.py."""


def all_nodes(module: GraphModule) -> Iterator[tuple[str, Node]]:
    """Every node, those of branches and loop bodies included, under a name that is unique in the program."""
    for prefix, submodule in module.named_modules():
        if isinstance(submodule, GraphModule):
            for node in submodule.graph.nodes:
                yield (f"{prefix}.{node.name}" if prefix else node.name), node


def operator_name(node: Node) -> str | None:
    """A name such as `aten.add.Tensor`, for an ATen or edge operator; None for bookkeeping."""
    if node.op != "call_function" or not hasattr(node.target, "namespace"):
        return None
    namespace, name = node.target.namespace, node.target.__name__
    return name if name.startswith(f"{namespace}.") else f"{namespace}.{name}"


def short_name(node: Node) -> str:
    """A name such as `add` or `add_`. It is empty for bookkeeping."""
    return (operator_name(node) or ".").split(".")[1]


def is_quantization(node: Node) -> bool:
    return (operator_name(node) or "").startswith("quantized_decomposed.")


def producer(node: Node) -> Node:
    """The node whose value this one quantizes or dequantizes, or else itself."""
    while is_quantization(node):
        node = node.args[0]
    return node


def grid_of(node: Any) -> Grid | None:
    """The grid of a node that dequantizes a whole tensor with one scale, or None for any other node."""
    if isinstance(node, Node) and operator_name(node) == "quantized_decomposed.dequantize_per_tensor.default":
        return Grid(*node.args[1:5])
    return None


def operators(module: GraphModule) -> tuple[str, ...]:
    return tuple(sorted({name for _, node in all_nodes(module) if (name := operator_name(node))}))


def mark_origins(program: ExportedProgram) -> None:
    for name, node in all_nodes(program.graph_module):
        if node.op == "call_function":
            node.meta["stack_trace"] = _ORIGIN.format(name)


def origin(node: Node) -> str | None:
    found = _ORIGIN_PATTERN.search(node.meta.get("stack_trace") or "")
    return found.group(1) if found else None


def restore_origins(before: GraphModule, after: GraphModule) -> None:
    """Some of Arm's decompositions, such as those of matmul and attention, lose track of where their nodes came from.

    A node that was not decomposed still reads their result in the same argument, so that tells.
    """
    readers = {(origin(node), node.target): node for node in after.graph.nodes if origin(node) or node.op == "output"}
    for reader in before.graph.nodes:
        found = readers.get((origin(reader), reader.target))
        old, new = tree_leaves(reader.args), tree_leaves(found.args if found else ())
        for source, result in zip(old, new, strict=True) if len(old) == len(new) else ():
            if isinstance(source, Node) and isinstance(result, Node):
                pass_origin(source, result)


def pass_origin(source: Node, result: Node) -> None:
    """`result` computes what `source` did. It gets its origin, and so do the nodes before it that have none."""
    pending, seen = [result] if origin(source) else [], set()
    while pending:
        node = pending.pop()
        if node.op == "call_function" and node not in seen and (is_quantization(node) or not origin(node)):
            seen.add(node)
            pending += node.all_input_nodes
            if not is_quantization(node):
                node.meta["stack_trace"] = _ORIGIN.format(origin(source))


def save_graph(program: ExportedProgram, path: Path) -> None:
    module_calls: dict[str, str] = {}
    for _, node in all_nodes(program.graph_module):
        name = origin(node)
        node.meta.pop("from_node", None)  # It holds addresses.
        node.meta.pop("stack_trace", None)
        if custom := node.meta.get("custom"):  # Whether these are there depends on what torch has cached.
            node.meta["custom"] = {key: value for key, value in custom.items() if "_torchdynamo_disable" not in key}
        if name:
            node.meta["stack_trace"] = _ORIGIN.format(name)
        if stack := node.meta.get("nn_module_stack"):  # Its keys may be addresses too.
            node.meta["nn_module_stack"] = {_renumbered(key, module_calls): entry for key, entry in stack.items()}
    program.example_inputs = None
    buffer = io.BytesIO()  # Given a path, torch writes the file's name into the archive.
    with applying(files.patches):
        torch.export.save(program, buffer)
    path.write_bytes(buffer.getvalue())


def _renumbered(key: str, numbers: dict[str, str]) -> str:
    return re.sub(r"\d{8,}", lambda address: numbers.setdefault(address.group(), str(len(numbers))), key)


def load_graph(path: Path) -> ExportedProgram:
    with applying(files.patches, fake_tensors.patches, code_generation.patches, repeated.patches):
        return torch.export.load(io.BytesIO(path.read_bytes()))


def ancestors(ends: Iterable[Node], is_wanted: Callable[[Node], bool]) -> set[Node]:
    """The ends and what they are computed from. The walk stops before each node that is not wanted."""
    found, pending = set(), list(ends)
    while pending:
        if (node := pending.pop()) not in found and is_wanted(node):
            found.add(node)
            pending += node.all_input_nodes
    return found


def runnable(program: ExportedProgram) -> GraphModule:
    """The module has no guards, since they add a submodule call that Arm's passes refuse."""
    return program.module(check_guards=False)


def as_arguments(program: ExportedProgram, samples: Iterable[list[Any]]) -> Iterator[tuple[Any, ...]]:
    for leaves in samples:
        yield tree_unflatten(leaves, program.call_spec.in_spec)[0]


def non_finite_weights(program: ExportedProgram) -> tuple[NonFiniteWeight, ...]:
    """Weights are parameters, buffers and tensors kept as attributes. A constant that `forward` spells out is none."""
    found = []
    for name, value in (*program.state_dict.items(), *program.constants.items()):
        if torch.is_tensor(value) and value.is_floating_point() and "lifted_tensor" not in name:
            values = value.detach() if value.itemsize > 1 else value.detach().float()
            if count := int((~values.isfinite()).sum()):
                nans = int(values.isnan().sum())
                found.append(NonFiniteWeight(name, value.numel(), nans, count - nans))
    return tuple(found)


def state_buffers(program: ExportedProgram) -> dict[str, str]:
    """The buffers that a call changes. For each, the name of its input in the graph."""
    buffers = program.graph_signature.inputs_to_buffers
    written = set(program.graph_signature.buffers_to_mutate.values())
    inputs = (node for node in program.graph.find_nodes(op="placeholder") if node.name in buffers)
    return {buffers[node.name]: node.name for node in inputs if buffers[node.name] in written or is_changed(node)}


def apply_rules(driver: Driver, phase: Phase, module: GraphModule) -> bool:
    """Returns whether any rule changed the graph."""

    def sites() -> Iterator[tuple[str, Node]]:
        for name, node in list(all_nodes(module)):
            # A rule may have erased the nodes around its own.
            if node.op == "call_function" and not is_erased(node):
                yield origin(node) or name, node

    has_changed = driver.run(phase, sites)
    # What one rule makes may have the form of an earlier rule. Those for quantized graphs only add to their form.
    for _ in range(_MOST_ROUNDS if has_changed and phase != "quantized" else 0):
        if not driver.run(phase, sites):
            break
    for submodule in module.modules() if has_changed else ():
        if isinstance(submodule, GraphModule):
            submodule.recompile()
    return has_changed
