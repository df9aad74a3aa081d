"""Writes a part of an exported graph as the Python source of a module and its inputs."""

import math
import operator
import zlib
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from toolchain.data.samples import copied
from toolchain.fx import graphs
from toolchain.fx.layer_values import run_watched
from toolchain.internals import fx
from toolchain.internals.trees import tree_map
from toolchain.spec.errors import UserError
from toolchain.spec.shrinking import Reduction

_HOLD_SIZES = {"size", "sizes", "shape", "normalized_shape", "output_size", "groups", "end", "split_size"}
_RANDOM = """def values(seed, shape, mean, deviation, low, high):
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return (mean + deviation * noise).clamp(low, high)


"""


class GraphSource:
    """What a dropped layer gave becomes an input, and what only dropped layers read becomes an output."""

    def __init__(self, program: ExportedProgram, sample: list[Any], reduction: Reduction) -> None:
        self._reduction, self._sizes = reduction, dict(reduction.sizes)
        self._kinds = {spec.arg.name: spec.kind for spec in program.graph_signature.input_specs}
        self._values = _values(program, sample)
        self._nodes = _kept(program, set(reduction.dropped))
        read = dict.fromkeys(given for node in self._nodes for given in node.all_input_nodes)
        self._given = [node for node in read if node not in self._nodes and torch.is_tensor(self._values[node])]

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(node.name for node in self._nodes if graphs.operator_name(node))

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(sorted({size for node in self._given for size in self._values[node].shape}))

    def own_values(self) -> dict[str, torch.Tensor]:
        """With `own_weights`, the source reads these from a global named `VALUES`."""
        return {node.name: self._values[node][tuple(map(slice, self._shape(node)))].clone() for node in self._given}

    def text(self) -> str:
        """The source defines `Model` and `inputs`."""
        inputs = [node for node in self._given if not self._is_weight(node)]
        results = [node.name for node in self._nodes if self._is_output(node)]
        if not inputs or not results:
            raise UserError("it has no input or no output")
        lines = ["class Model(torch.nn.Module):", "    def __init__(self):", "        super().__init__()"]
        lines += (f"        {self._definition(node)}" for node in self._given if self._is_weight(node))
        lines += ["", f"    def forward(self, {', '.join(node.name for node in inputs)}):"]
        lines += (f"        {node.name} = {self._call(node)}" for node in self._nodes)
        lines += [f"        return {', '.join(results)}", "", "", "def inputs():", "    return ("]
        lines += [*(f"        {self._tensor(node)}," for node in inputs), "    )", ""]
        return ("" if self._reduction.own_weights else _RANDOM) + "\n".join(lines)

    def _is_weight(self, node: Node) -> bool:
        return self._kinds.get(node.name, InputKind.USER_INPUT) != InputKind.USER_INPUT

    def _is_output(self, node: Node) -> bool:
        is_result = any(user.op == "output" for user in node.users)
        return torch.is_tensor(self._values[node]) and (is_result or self._nodes.keys().isdisjoint(node.users))

    def _shape(self, node: Node) -> list[int]:
        return [self._sizes.get(size, size) for size in self._values[node].shape]

    def _definition(self, node: Node) -> str:
        if self._kinds[node.name] == InputKind.PARAMETER and self._values[node].is_floating_point():
            return f"self.{node.name} = torch.nn.Parameter({self._tensor(node)})"
        return f'self.register_buffer("{node.name}", {self._tensor(node)})'

    def _tensor(self, node: Node) -> str:
        """Four figures of two digits are all that it tells of the user's values."""
        if self._reduction.own_weights:
            return f'VALUES["{node.name}"].clone()'
        value = self._values[node]
        finite = value.double()[value.double().isfinite()]
        figures = (finite.mean(), finite.std(correction=0), finite.min(), finite.max()) if len(finite) else (0,) * 4
        shown = [float(f"{float(figure):.2g}") for figure in figures]
        if not value.is_floating_point():  # A rounded bound could lie past the end of what it indexes.
            shown[2:] = map(float, figures[2:])
        call = f"values({zlib.crc32(node.name.encode()) % 1000}, {self._shape(node)}, {', '.join(map(str, shown))})"
        if value.dtype == torch.float32:
            return call
        return f"{call}{'' if value.is_floating_point() else '.round()'}.to({value.dtype})"

    def _call(self, node: Node) -> str:
        if node.target is operator.getitem:
            return f"{self._literal(node.args[0])}[{node.args[1]}]"
        if (name := graphs.operator_name(node)) is None or name.count(".") != 2:
            raise UserError(f"{node.name} is a branch, a loop or something else that is no plain operator")
        if any(written in self._given and not self._is_weight(written) for written in fx.written_arguments(node)):
            name = name.replace("_.", ".")  # The whole model did not change this value as an input.
        named = zip((argument.name for argument in fx.schema_arguments(node.target)), node.args, strict=False)
        arguments = [self._literal(self._resized(key, value)) for key, value in named]
        arguments += (f"{key}={self._literal(self._resized(key, value))}" for key, value in node.kwargs.items())
        return f"torch.ops.{name}({', '.join(arguments)})"

    def _resized(self, name: str, argument: Any) -> Any:
        if name not in _HOLD_SIZES:
            return argument
        return tree_map(lambda leaf: self._sizes.get(leaf, leaf) if type(leaf) is int else leaf, argument)

    def _literal(self, value: Any) -> str:
        if isinstance(value, Node):
            if value not in self._nodes and value not in self._given:
                return self._literal(self._values[value])
            return f"self.{value.name}" if self._is_weight(value) else str(value.name)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._literal, value))}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return repr(str(value) if isinstance(value, torch.device) else value)


def _kept(program: ExportedProgram, dropped: set[str]) -> dict[Node, None]:
    """A node that picks one of an operator's results goes with that operator."""
    kept: dict[Node, None] = {}
    for node in program.graph.nodes:
        is_kept = node.args[0] in kept if node.target is operator.getitem else node.name not in dropped
        if node.op == "call_function" and node.target != fx.ASSERTION and is_kept:
            kept[node] = None
    return kept


def _values(program: ExportedProgram, sample: list[Any]) -> dict[Node, Any]:
    stored, leaves, values = program.state_dict | program.constants, iter(sample), dict[Node, Any]()
    specs = program.graph_signature.input_specs
    arguments = [next(leaves) if spec.kind == InputKind.USER_INPUT else stored[spec.target] for spec in specs]
    # Each value is copied, since the next layer may work in place.
    run_watched(program.graph_module, arguments, lambda node, value: values.update({node: copied(value)}))
    return values
