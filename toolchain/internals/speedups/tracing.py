"""Strict export, less what dynamo does for `torch.compile` alone: guards, logs, and tracing pytree's own code."""

import inspect
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo import functional_export, symbolic_convert
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.functional_export import ExportTracerOutput, ModuleToTrace
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.graph import CodeGen, _PyTreeCodeGen
from torch.utils import _pytree as pytree

from toolchain.internals.speedups import Patch, applying, code_generation, enabled, fake_tensors, repeated

_check_constraints = functional_export._suggest_or_raise_constraint_violation
_LEAF = pytree.tree_structure(0)
_LOGGED_CONFIGS = (
    "_get_dynamo_config_for_logging",
    "_scrubbed_inductor_config_for_logging",
    "_compiler_config_for_logging",
    "_functorch_config_for_logging",
)


def export(module: torch.nn.Module, inputs: tuple[Any, ...]) -> ExportedProgram:
    # Dynamo cannot trace the hooks that note a read of os.environ. The model's first call has been noted already.
    for hook in (type(os.environ).__getitem__, type(os.environ).__iter__):
        if hasattr(hook, "__wrapped__"):
            hook._torchdynamo_inline = inspect.unwrap(hook)  # type: ignore[union-attr]
    with applying(_patches, code_generation.patches, fake_tensors.patches, repeated.patches):
        return torch.export.export(module, inputs, strict=True)


def export_graph(module: GraphModule, inputs: tuple[Any, ...]) -> ExportedProgram:
    """For a graph that we have rewritten. It holds no Python to analyse, and dynamo would take five times as long."""
    with applying(code_generation.patches, fake_tensors.patches, repeated.patches):
        return torch.export.export(module, inputs, strict=False)


def export_graph_as_strict(module: GraphModule, inputs: tuple[Any, ...]) -> ExportedProgram:
    """Lowers to the bytes of a strict export. The two kinds name and order only a graph's attributes otherwise."""
    is_bare = all(node.op in ("placeholder", "call_function", "output") for node in module.graph.nodes)
    return (export_graph if is_bare and not module.state_dict() and enabled() else export)(module, inputs)


def _patches() -> Iterator[Patch]:
    yield functional_export, "ModuleToTrace", _module_to_trace
    yield functional_export, "_suggest_or_raise_constraint_violation", _check_symbolic_constraints
    # It tokenizes each traced file, for a log that is off.
    yield symbolic_convert, "get_funcname", lambda file, line: None
    for name in _LOGGED_CONFIGS:
        yield dynamo_utils, name, lambda: None


class _FlatModuleToTrace(ModuleToTrace):
    """For a small graph, most of dynamo's work would be the code that unflattens inputs and flattens outputs."""

    def forward(self, *flat_args: Any) -> ExportTracerOutput:
        result = self._export_root(*flat_args)
        if type(result) is torch.Tensor:
            return ExportTracerOutput([result], _LEAF)
        leaves, spec = pytree.tree_flatten(result)
        return ExportTracerOutput(leaves, spec)


def _module_to_trace(module: Any, in_spec: pytree.TreeSpec) -> ModuleToTrace:
    return (_FlatModuleToTrace if _is_flat(in_spec) else ModuleToTrace)(module, in_spec)


def _is_flat(in_spec: pytree.TreeSpec) -> bool:
    arguments, keywords = in_spec.children()
    return all(child.is_leaf() for child in arguments.children()) and not keywords.num_children


def _check_symbolic_constraints(module: Any, forward: Any, fake_mode: Any, *others: Any) -> None:
    """The original builds every guard only to learn whether one of them constrains a symbolic size."""
    if fake_mode is None or fake_mode.shape_env.var_to_range:
        _check_constraints(module, forward, fake_mode, *others)


def ready_to_export(module: GraphModule) -> GraphModule:
    """Recompiles for good. Where inputs and outputs are flat, leaves out the code that flattens them."""
    codegen = module.graph._codegen
    if enabled() and isinstance(codegen, _PyTreeCodeGen):
        names, in_spec, out_spec = codegen.pytree_info
        placeholders = [node.target for node in module.graph.find_nodes(op="placeholder")]
        if _is_flat(in_spec) and names == placeholders and out_spec is not None and out_spec.is_leaf():
            output = module.graph.output_node()
            output.args = (output.args[0][0],)
            module.graph.set_codegen(CodeGen())
    for submodule in module.modules():
        if isinstance(submodule, GraphModule):
            submodule.recompile()
    return module
