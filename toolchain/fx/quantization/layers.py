"""The names by which a tuning knows layers. They count within a module, so an edit elsewhere renames none."""

import re
from collections import Counter
from collections.abc import Iterable

import torch
from executorch.backends.arm.quantizer.arm_quantizer_utils import SharedQspecQuantizer
from torch.fx import GraphModule, Node

from toolchain.fx import graphs
from toolchain.fx.outline import module_path
from toolchain.fx.quantization.weighted import is_fused_into_its_input, weight_of
from toolchain.internals.trees import tree_leaves
from toolchain.spec.errors import DataError, suggestion
from toolchain.spec.params import Precision, Quantize
from toolchain.spec.tuning import INPUTS, OUTPUTS

# An NPU does about this many multiply-adds in the time that it takes to move one element.
_MACS_PER_ELEMENT = 32


def layer_names(module: GraphModule) -> dict[str, str]:
    """For each node of the exported graph that has a precision of its own, a name such as `block.1:add#2`."""
    names: dict[str, str] = {}
    seen = Counter[str]()
    for node in module.graph.nodes:
        if (origin := graphs.origin(node)) is None or origin in names:
            continue
        if is_fused_into_its_input(node) and (first := graphs.origin(node.args[0])) in names:
            names[origin] = names[first]
        elif node.target not in SharedQspecQuantizer.SHARED_QSPEC_OPS_DEFAULT and _elements(node):
            name = ":".join(filter(None, (module_path(node), re.sub(r"_+\d*$", "", origin))))
            seen[name] += 1
            names[origin] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return names


def checked_names(module: GraphModule, wanted: Iterable[str]) -> dict[str, str]:
    """As `layer_names`, for a tuning that names these."""
    names = layer_names(module)
    known = {INPUTS, OUTPUTS, *names.values()}
    if unknown := set(wanted) - known:
        hint = suggestion(min(unknown), known)
        raise DataError(
            f"its .tuning.toml names the layer {min(unknown)}, which the model lacks; edit that line.{hint}"
        )
    return names


def name_of(node: Node, names: dict[str, str]) -> str | None:
    return {"placeholder": INPUTS, "output": OUTPUTS}.get(node.op) or names.get(graphs.origin(node) or "")


def precisions_of(original: GraphModule, params: Quantize) -> dict[str, Precision | None]:
    """For each node of the exported graph, what the last rule that covers it says. None leaves it in float."""
    found, layers = {}, layer_names(original) if any(rule.layers for rule in params.rules) else {}
    for _, node in graphs.all_nodes(original):
        calls = (node.meta.get("nn_module_stack") or {}).values()
        names = {"global": {""}, "module_name": {path for path, _ in calls}, "module_type": {kind for _, kind in calls}}
        rules = [
            rule
            for rule in params.rules
            if rule.module.replace(":", ".") in names.get(rule.scope, ()) or name_of(node, layers) in rule.layers
        ]
        if rules and (origin := graphs.origin(node)):
            found[origin] = rules[-1].scheme.precision if rules[-1].scheme else None
    return found


def layer_costs(original: GraphModule, module: GraphModule) -> dict[str, int]:
    """`module` is the runnable form of `original`, in which weights are no inputs."""
    names, costs = layer_names(original), Counter[str]()
    for node in module.graph.nodes:
        if name := name_of(node, names):
            macs = weight[0].numel() if (weight := weight_of(node)) is not None else 0
            elements = sum(map(_elements, node.all_input_nodes)) if node.op == "output" else _elements(node)
            costs[name] += elements * (_MACS_PER_ELEMENT + macs)
    return dict(costs)


def _elements(node: Node) -> int:
    values = tree_leaves(node.meta.get("val"))
    return sum(value.numel() for value in values if torch.is_tensor(value) and value.is_floating_point())
