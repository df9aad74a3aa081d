"""Chains of elementwise operators that all start from one tensor. What such a chain computes is one lookup table."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from toolchain.fx.editing import replace, shape
from toolchain.fx.graphs import LIBRARY, operator_name, short_name
from toolchain.fx.quantization.weighted import is_fused_into_its_input
from toolchain.fx.rewrites.assignments import without_writing, writes_over_a_spent_tensor
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import ASSERTION, written_arguments

aten = torch.ops.aten
# Arm's backend quantizes and delegates each of these, on every NPU.
_KNOWN = {
    *("abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atanh", "ceil", "celu", "clamp", "cos", "cosh", "div"),
    *("elu", "erf", "erfinv", "exp", "expm1", "floor", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu"),
    *("log", "log10", "log1p", "maximum", "minimum", "mul", "neg", "pow", "reciprocal", "relu", "remainder", "round"),
    *("rsqrt", "rsub", "selu", "sigmoid", "silu", "sin", "sinh", "softplus", "sqrt", "sub", "tan", "tanh"),
}
_COMPUTE_NOTHING = {"clone", "to", "type_as"}
# Torch does not tag these as pointwise.
_ALSO_ELEMENTWISE = {
    *("floor_divide", "full_like", "hardshrink", "log_sigmoid", "masked_fill", "mish", "ones_like", "relu6"),
    *("softshrink", "special_erfc", "special_expit", "special_ndtr", "threshold", "where", "zeros_like"),
}
# A larger constant is a mask, which the quantizer and `mask` in a tuning must still find.
_LARGEST_CONSTANT = 1000

LIBRARY.define("lookup(Tensor x, str steps) -> Tensor")
LIBRARY.impl("lookup", lambda x, steps: compute(steps, x), "CompositeExplicitAutograd")
torch.library.register_fake("lowerit::lookup", lambda x, steps: torch.empty_like(x), lib=LIBRARY)
LOOKUP = torch.ops.lowerit.lookup.default
"""Stands for a chain while Arm's quantizer or passes run. No saved graph holds it, so plain torch can load them all."""


class Chain(NamedTuple):
    source: Node
    nodes: list[Node]
    """In the order of the graph. The last is the chain's result."""

    @property
    def has_unknown_operator(self) -> bool:
        return any(_name(node) not in _KNOWN | _COMPUTE_NOTHING for node in self.nodes)

    @property
    def length(self) -> int:
        return sum(_name(node) not in _COMPUTE_NOTHING for node in self.nodes)


def chains_in(graph: Graph) -> list[Chain]:
    """Gives a chain for each float that is computed elementwise from one tensor, and read by something else."""
    sources: dict[Node, Node] = {}
    for node in filter(_is_elementwise, graph.nodes):
        read = {sources.get(given, given) for given in node.all_input_nodes if _scalar(given) is None}
        if len(read) == 1 and _is_float(source := read.pop()) and shape(source) == shape(node):
            sources[node] = source
    ends = (
        node
        for node, source in sources.items()
        if any(sources.get(user) is not source and user.target != ASSERTION for user in node.users)
    )
    return [
        Chain(sources[end], sorted(_ancestors(end, sources)))
        for end in ends
        if end.meta["val"].dtype == sources[end].meta["val"].dtype
    ]


def fuse(chains: list[Chain]) -> None:
    """Chains may share their first operators, so all are written down before any is replaced."""
    for chain, steps in reversed([(chain, _steps(chain)) for chain in chains]):
        replace(chain.nodes[-1], LOOKUP, chain.source, steps)


def expand(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=LOOKUP):
        node.args[0].meta.setdefault("val", node.meta["val"])  # The quantizer gives its own nodes none.
        replace(node, lambda x, steps: compute(steps, x), *node.args)


def function_of(node: Node) -> Callable[[Any], Any] | None:
    """What the node computes, if that is an elementwise function of its first argument alone."""
    inputs = [argument for argument in (*node.args, *node.kwargs.values()) if isinstance(argument, Node)]
    if (node.target != LOOKUP and _name(node) not in _KNOWN) or inputs != list(node.args[:1]):
        return None
    return lambda x: node.target(x, *node.args[1:], **node.kwargs)


def compute(steps: str, x: Any) -> Any:
    values = [x]

    def decoded(argument: Any) -> Any:
        match argument:
            case {"step": number}:
                return values[number]
            case {"scalar": value, "dtype": name}:
                return aten.new_full.default(x, [], value, dtype=getattr(torch, name))
            case {"dtype": name}:
                return getattr(torch, name)
        return argument

    for name, overload, args, kwargs in json.loads(steps):
        operator = getattr(getattr(aten, name), overload)
        values.append(operator(*map(decoded, args), **{key: decoded(value) for key, value in kwargs.items()}))
    return values[-1]


def _steps(chain: Chain) -> str:
    numbers = {node: number for number, node in enumerate((chain.source, *chain.nodes))}

    def encoded(argument: Any) -> Any:
        if isinstance(argument, torch.dtype):
            return {"dtype": str(argument).removeprefix("torch.")}
        if not isinstance(argument, Node):
            return argument
        if argument in numbers:
            return {"step": numbers[argument]}
        return {"scalar": _scalar(argument).item(), **encoded(_scalar(argument).dtype)}

    targets = [without_writing(node) if written_arguments(node) else node.target for node in chain.nodes]
    return json.dumps(
        [
            [*target.__name__.split("."), *map_aggregate((node.args, node.kwargs), encoded)]
            for node, target in zip(chain.nodes, targets, strict=True)
        ]
    )


def _ancestors(end: Node, sources: dict[Node, Node]) -> set[Node]:
    found, pending = set(), [end]
    while pending:
        if (node := pending.pop()) in sources and node not in found and node is not sources[end]:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _is_elementwise(node: Node) -> bool:
    if not (operator_name(node) or "").startswith("aten.") or not torch.is_tensor(node.meta.get("val")):
        return False
    if _name(node) not in _KNOWN | _COMPUTE_NOTHING | _ALSO_ELEMENTWISE and torch.Tag.pointwise not in node.target.tags:
        return False
    if written_arguments(node) and not writes_over_a_spent_tensor(node):
        return False
    # An activation that is fused into its layer gives that layer a finer grid.
    if is_fused_into_its_input(node) and short_name(node.args[0]).startswith(("conv", "linear", "batch_norm")):
        return False
    return all(map(_can_be_written_down, (*node.args, *node.kwargs.values())))


def _can_be_written_down(argument: Any) -> bool:
    if isinstance(argument, Node) and (value := _scalar(argument)) is not None:
        argument = value.item()
    if isinstance(argument, int | float):
        return abs(argument) < _LARGEST_CONSTANT
    return isinstance(argument, Node | str | torch.dtype | None)


def _scalar(node: Node) -> Any:
    """The node's value if that is one constant number, or else None."""
    value = node.meta.get("val")
    is_candidate = torch.is_tensor(value) and value.numel() == 1 and node.op != "placeholder"
    return constant_value(node) if is_candidate else None


def _is_float(node: Node) -> bool:
    return torch.is_tensor(value := node.meta.get("val")) and bool(value.is_floating_point())


def _name(node: Node) -> str:
    return short_name(node).removesuffix("_")
