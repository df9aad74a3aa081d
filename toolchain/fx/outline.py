"""An exported graph as its author knows it: layers, the modules that they belong to, and source lines."""

import inspect
import re
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from toolchain.engine.workers.failures import is_users_source
from toolchain.fx import graphs
from toolchain.spec.stage_reports import Layer

INPUT = "input"


def module_path(node: Node) -> str:
    """The path of the innermost module whose `forward` made the node. It is empty for the model itself."""
    stack = node.meta.get("nn_module_stack") or {}
    return str(next(reversed(stack.values()))[0]) if stack else ""


def layers(program: ExportedProgram) -> tuple[Layer, ...]:
    found = {name: Layer(name, INPUT) for name in program.graph_signature.user_inputs if isinstance(name, str)}
    sources: dict[Node, list[str]] = {node: [node.name] for node in program.graph.nodes if node.name in found}
    for node in program.graph.nodes:
        inputs = list(dict.fromkeys(name for given in node.all_input_nodes for name in sources.get(given, ())))
        if operator := graphs.operator_name(node):
            found[node.name] = Layer(node.name, operator, module_path(node), tuple(inputs))
            inputs = [node.name]
        sources.setdefault(node, inputs)
    return tuple(found.values())


def output_layers(program: ExportedProgram, every_layer: tuple[Layer, ...]) -> tuple[str, ...]:
    known = {layer.node for layer in every_layer}

    def behind(node: Node) -> list[str]:
        return [node.name] if node.name in known else [name for given in node.all_input_nodes for name in behind(given)]

    return tuple(behind(program.graph.output_node()))


class SourceLines:
    """A layer in an nn.Sequential is never called from its author's code, so it gets the line that made it."""

    def __init__(self, rank_of: Callable[[str, int], int]) -> None:
        self._rank_of = rank_of
        self._made_at: dict[int, str] = {}
        self._initialise = torch.nn.Module.__init__

        def initialise(module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
            self._initialise(module, *args, **kwargs)
            frame = inspect.currentframe()
            while frame and not is_users_source(frame.f_code.co_filename):
                frame = frame.f_back
            if frame:
                self._made_at[id(module)] = self._shown(frame.f_code.co_filename, frame.f_lineno)
                weakref.finalize(module, self._made_at.pop, id(module), None)

        torch.nn.Module.__init__ = initialise

    def stop(self) -> None:
        """Call it before tracing, since dynamo must see torch's classes unpatched."""
        torch.nn.Module.__init__ = self._initialise

    def of(self, program: ExportedProgram, model: torch.nn.Module) -> dict[str, str]:
        """Each layer's file and the rank of its line. They are kept apart, so that a moved line changes no graph."""
        made_at = {path: self._made_at.get(id(module)) for path, module in model.named_modules(remove_duplicate=False)}
        lines = {}
        for name, node in graphs.all_nodes(program.graph_module):
            frames = re.findall(r'File "(/[^"]+)", line (\d+)', node.meta.get("stack_trace") or "")
            called_at = [self._shown(file, line) for file, line in frames if is_users_source(file)]
            paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
            made = [made_at[path] for path in paths if made_at.get(path)]
            in_sequence = bool(paths) and paths[-1].rpartition(".")[2].isdigit()
            if node.op == "call_function" and (candidates := (called_at + made if in_sequence else made + called_at)):
                lines[name] = str(candidates[-1])
        return lines

    def _shown(self, file: str, line: int | str) -> str:
        path = file.removeprefix(f"{Path.cwd()}/")
        return f"{path}:{self._rank_of(path, int(line))}"
