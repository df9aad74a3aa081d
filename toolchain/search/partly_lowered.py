"""Executes a delegate's graph as it is between two of Arm's passes, which neither torch nor TOSA can do alone.

Such a graph mixes three kinds of node: plain operators, operators on integers whose scales are only noted beside
them, and operators of the TOSA dialect.
"""

import functools
import hashlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_aggregate, map_arg

from toolchain.fx import graphs
from toolchain.internals.arm_passes import tosa_of
from toolchain.program.values import in_memory_order
from toolchain.runners.tosa_reference.run import outputs_for

# These work on the integers themselves, whatever scales they have inherited from the node that they stand for.
_MOVES = {"view_copy", "permute_copy", "slice_copy", "select_copy", "squeeze_copy", "unsqueeze_copy", "expand_copy"}
_MOVES |= {"repeat", "cat", "clone", "alias_copy", "flip", "split_with_sizes_copy", "_to_dim_order_copy", "gather"}
_WEIGHTED = ("convolution", "linear")


@dataclass
class History:
    """What is carried from one graph of a delegate to the next."""

    has_integer_limits: bool = False
    """A pass has quantized the limits of each clamp, which the graph does not show."""
    answers: dict[str, torch.Tensor] = field(default_factory=dict)
    """What the reference model has answered so far. Most nodes are the same after the next pass."""

    def note(self, graph_pass: object) -> None:
        self.has_integer_limits |= type(graph_pass).__name__ == "QuantizeClampArgumentsPass"


def outputs_of(program: ExportedProgram, inputs: list[torch.Tensor], history: History) -> list[torch.Tensor]:
    """Each output is flat, in the order of its memory, since a pass may move a layout from its strides to its shape."""
    signature, stored, given = program.graph_signature, {**program.state_dict, **program.constants}, iter(inputs)
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    values = {
        spec.arg.name: next(given) if spec.kind == InputKind.USER_INPUT else stored[str(spec.target)].detach()
        for spec in signature.input_specs
    }
    with torch.no_grad():
        outputs = _PartlyLowered(program.graph_module, history).run(
            *(_fitted(values[name], nodes[name]) for name in nodes)
        )
    pairs = zip(outputs, signature.output_specs, program.graph.output_node().args[0], strict=True)
    own = ((output, node.meta["val"]) for output, spec, node in pairs if spec.kind == OutputKind.USER_OUTPUT)
    return [
        in_memory_order(torch.empty_strided(like.shape, like.stride(), dtype=one.dtype).copy_(one)).flatten()
        for one, like in own
    ]


def _fitted(value: torch.Tensor, node: Node) -> torch.Tensor:
    like = node.meta["val"]
    return (value if value.shape == like.shape else in_memory_order(value).reshape(like.shape)).to(like.dtype).clone()


class _PartlyLowered(Interpreter):
    def __init__(self, module: GraphModule, history: History) -> None:
        super().__init__(module)
        self._history = history

    def run_node(self, node: Node) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        if getattr(node.target, "namespace", None) == "tosa":
            return self._on_the_reference_model(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        scales = {} if self._takes_integers(node) else node.meta.get("input_qparams") or {}
        args = [map_aggregate(one, functools.partial(_real, scales.get(at))) for at, one in enumerate(args)]
        if graphs.short_name(node) in _WEIGHTED and len(args) > 2 and scales.keys() == {0, 1}:
            args[2] = _real_bias(args[2], scales)
        grid = next(iter((node.meta.get("output_qparams") or {}).values()), None)
        return map_aggregate(node.target(*args, **kwargs), functools.partial(_on_grid, grid))

    def _takes_integers(self, node: Node) -> bool:
        name, inputs = graphs.short_name(node), [self.env[one] for one in node.all_input_nodes]
        if name in _MOVES or not node.meta.get("output_qparams"):
            return name in _MOVES or getattr(node.meta.get("val"), "dtype", None) == getattr(
                next(iter(inputs), None), "dtype", None
            )
        is_widened = all(getattr(one, "dtype", None) == torch.int32 for one in (*inputs, node.meta.get("val")))
        return is_widened or (name == "clamp" and self._history.has_integer_limits)

    def _on_the_reference_model(self, node: Node) -> Any:
        if isinstance(like := node.meta["val"], list):  # It is a shape.
            return like
        inputs = {one: value.contiguous() for one in node.all_input_nodes if torch.is_tensor(value := self.env[one])}
        held = {one: (value.dtype, value.shape, _digest(value)) for one, value in inputs.items()}
        key = repr((node.target, map_arg(node.args, lambda one: held.get(one) or self.env[one]), _noted(node)))
        if key not in self._history.answers:
            tosa = tosa_of(node, {one: value.dtype for one, value in inputs.items()})
            (output,) = outputs_for(tosa, list(inputs.values()))
            self._history.answers[key] = torch.from_numpy(output).reshape(like.shape).to(like.dtype)
        return self._history.answers[key].clone()


def _digest(value: torch.Tensor) -> str:
    return hashlib.sha256(value.flatten().view(torch.uint8).numpy()).hexdigest()


def _noted(node: Node) -> list[Any]:
    return [node.meta.get("input_qparams"), node.meta.get("output_qparams"), node.kwargs]


def _real(grid: Any, value: Any) -> Any:
    if grid is None or not torch.is_tensor(value) or value.is_floating_point():
        return value
    shape = [-1 if grid.per_channel and axis == grid.axis else 1 for axis in range(value.ndim)]
    scale, zero = (torch.tensor(one, dtype=torch.float64).reshape(shape) for one in (grid.scale, grid.zp))
    return ((value - zero) * scale).float()


def _real_bias(bias: Any, scales: dict[int, Any]) -> Any:
    """A bias without a scale of its own has the product of the input's and the weights'."""
    if bias is None or bias.is_floating_point():
        return bias
    return bias * scales[0].scale * torch.tensor(scales[1].scale)


def _on_grid(grid: Any, value: Any) -> Any:
    if grid is None or not torch.is_tensor(value) or not value.is_floating_point():
        return value
    levels = torch.round(value.double() / grid.get_scale_per_tensor()) + grid.get_zp_per_tensor()
    return levels.clamp(grid.qmin, grid.qmax).to(grid.dtype)
