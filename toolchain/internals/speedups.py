"""Patches that spare torch work whose result it already has, or never uses. None may change a byte of any artifact.

They apply only to the torch and torchao that they were written against. tests/e2e/test_one_shot.py compares
our artifacts with those of an unpatched process, and LOWERIT_SPEEDUPS=0 turns them off.
"""

import contextlib
import importlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torchao
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.graph import CodeGen, _PyTreeCodeGen
from torchao.quantization.pt2e import HistogramObserver

_WRITTEN_FOR = ("2.15.0", "0.18.0")
_exported_program = importlib.import_module("torch.export.exported_program")
_decomp_utils = importlib.import_module("torch.export.decomp_utils")
_composite_operators: dict[int, set[Any]] = {}


def enabled() -> bool:
    versions = tuple(package.__version__.partition("+")[0] for package in (torch, torchao))
    return versions == _WRITTEN_FOR and os.environ.get("LOWERIT_SPEEDUPS") != "0"


@contextlib.contextmanager
def faster_passes() -> Iterator[None]:
    """Applies the patches. It is meant for quantizing and lowering, where none of a user's code runs."""
    with contextlib.ExitStack() as stack:
        for owner, name, value in _patches() if enabled() else ():
            stack.enter_context(mock.patch.object(owner, name, value))
        yield


def _patches() -> Iterator[tuple[Any, str, Any]]:
    collect = _remembering(_exported_program._collect_all_valid_cia_ops)
    yield _exported_program, "_collect_all_valid_cia_ops", collect
    yield _decomp_utils, "_collect_all_valid_cia_ops", collect
    # Each decomposition overrides hundreds of operators for some twenty devices; our tensors are on two.
    for name in ("_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE", "_BACKEND_KEYS_TO_OVERRIDE"):
        keys = getattr(_exported_program, name)
        yield _exported_program, name, [key for key in keys if key.name.removeprefix("Autograd") in ("CPU", "Meta")]
    yield torch._ops.OperatorBase, "py_impl", _without_annotations(torch._ops.OperatorBase.py_impl)
    yield ExportedProgram, "run_decompositions", _skipping_idle_retraces(ExportedProgram.run_decompositions)
    yield GraphModule, "recompile", _recompile_on_demand
    yield HistogramObserver, "_non_linear_param_search", _searching_in_numpy(HistogramObserver._non_linear_param_search)


def _remembering(collect: Callable[[], set[Any]]) -> Callable[[], set[Any]]:
    """Each decomposition searches every operator namespace, twice over, for the same answer."""

    def collect_once() -> set[Any]:
        registered = len(torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd"))
        if registered not in _composite_operators:
            _composite_operators[registered] = collect()
        return _composite_operators[registered]

    return collect_once


def _searching_in_numpy(search: Any) -> Any:
    """The search compares single elements of a tensor, up to 200,000 times. NumPy 2 does so alike, in float32."""

    def quick(observer: Any) -> Any:
        cumsum = torch.cumsum
        with mock.patch.object(torch, "cumsum", lambda *args, **kwargs: list(cumsum(*args, **kwargs).numpy())):
            return search(observer)

    return quick


def _without_annotations(py_impl: Any) -> Any:
    """The original builds two generic `Callable` types on each of its thousands of calls."""

    def quick(operator: Any, key: Any) -> Any:
        if type(key) is not torch._C.DispatchKey or key in operator.py_kernels:
            return py_impl(operator, key)

        def register(kernel: Any) -> Any:
            operator.py_kernels[key] = kernel
            operator._dispatch_cache.clear()
            return kernel

        return register

    return quick


def _skipping_idle_retraces(run_decompositions: Any) -> Any:
    """ExecuTorch retraces a graph three times. After the first, only an operator in the table can change it."""
    retraced: weakref.WeakSet[GraphModule] = weakref.WeakSet()

    def decompose(program: ExportedProgram, table: Any = None, *args: Any, **kwargs: Any) -> ExportedProgram:
        if table and program.graph_module in retraced and _is_settled(program, table):
            return program
        result: ExportedProgram = run_decompositions(program, table, *args, **kwargs)
        retraced.add(result.graph_module)
        return result

    return decompose


def _is_settled(program: ExportedProgram, table: Any) -> bool:
    """Only for plain graphs: no branches, symbolic shapes, mutation, dead nodes or constants made while tracing."""
    signature = program.graph_signature
    if program.range_constraints or len(signature.output_specs) != len(signature.user_outputs):
        return False
    return all(
        isinstance(node.target, torch._ops.OpOverload)
        and node.users
        and node.target not in table
        and node.target.__name__ not in ("alias.default", "detach.default", "lift_fresh_copy.default")
        for node in program.graph.nodes
        if node.op not in ("placeholder", "output")
    )


_recompile = GraphModule.recompile
_GENERATED = ("_code", "_lineno_map", "_prologue_start")


class _OnDemand:
    """Stands for one attribute that recompiling would set, and recompiles when somebody asks for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: GraphModule | None, owner: type) -> Any:
        if module is None:
            return self
        _recompile(module)
        return getattr(module, self._name)


def _recompile_on_demand(module: GraphModule) -> None:
    """Passes generate Python source for hundreds of graphs that nobody calls. Each module has a class of its own."""
    if isinstance(codegen := module.graph._codegen, _PyTreeCodeGen):
        module._in_spec, module._out_spec = codegen.pytree_info.in_spec, codegen.pytree_info.out_spec
    for name in (*_GENERATED, "forward"):
        vars(module).pop(name, None)
        setattr(type(module), name, _OnDemand(name))


def ready_to_export(module: GraphModule) -> GraphModule:
    """Recompiles for good. Where inputs and outputs are flat, leaves out the code that flattens them.

    Dynamo would trace through that code, which for a small graph is most of its work.
    """
    codegen = module.graph._codegen
    if enabled() and isinstance(codegen, _PyTreeCodeGen):
        names, in_spec, out_spec = codegen.pytree_info
        arguments, keywords = in_spec.children()
        placeholders = [node.target for node in module.graph.find_nodes(op="placeholder")]
        flat = all(child.is_leaf() for child in arguments.children()) and not keywords.num_children
        if flat and names == placeholders and out_spec is not None and out_spec.is_leaf():
            output = module.graph.output_node()
            output.args = (output.args[0][0],)
            module.graph.set_codegen(CodeGen())
    for submodule in module.modules():
        if isinstance(submodule, GraphModule):
            submodule.recompile()
    return module
