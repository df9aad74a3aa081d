"""ExecuTorch retraces a graph three times to decompose it. These patches leave out idle retraces and their set-up."""

import functools
import importlib
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import library
from torch._decomp import decomposition_table, get_decompositions
from torch._export.utils import _is_cia_op, _is_preservable_cia_op
from torch._ops import OperatorBase, OpOverload
from torch.export import ExportedProgram
from torch.export.decomp_utils import CustomDecompTable
from torch.fx import GraphModule, Node
from torchgen.model import FunctionSchema

from toolchain.internals.speedups import Patch

_exported_program = importlib.import_module("torch.export.exported_program")
_decomp_utils = importlib.import_module("torch.export.decomp_utils")
_tracer = importlib.import_module("executorch.exir.tracer")
_parse_schema = functools.cache(FunctionSchema.parse)
_collect = _exported_program._collect_all_valid_cia_ops
_py_impl = OperatorBase.py_impl
_run_decompositions = ExportedProgram.run_decompositions
_functional: weakref.WeakSet[GraphModule] = weakref.WeakSet()
_DROPPED_BY_A_RETRACE = ("alias.default", "detach.default", "lift_fresh_copy.default")
_PLAIN_VIEWS = ("select.int", "permute.default", "view.default", "unsqueeze.default")


def patches() -> Iterator[Patch]:
    yield _exported_program, "_collect_all_valid_cia_ops", _composite_operators
    yield _decomp_utils, "_collect_all_valid_cia_ops", _composite_operators
    yield _exported_program, "default_decompositions", _default_table
    yield _tracer, "default_decompositions", _default_table
    yield _tracer, "get_decompositions", _decompositions_of
    yield FunctionSchema, "parse", staticmethod(_parse_schema)
    # Each decomposition overrides hundreds of operators for some twenty devices; our tensors are on two.
    for name in ("_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE", "_BACKEND_KEYS_TO_OVERRIDE"):
        keys = getattr(_exported_program, name)
        yield _exported_program, name, [key for key in keys if key.name.removeprefix("Autograd") in ("CPU", "Meta")]
    yield OperatorBase, "py_impl", _py_impl_without_annotations
    yield ExportedProgram, "run_decompositions", _decompose_unless_idle


def _until_an_operator_is_registered(compute: Callable[[], Any]) -> Callable[[], Any]:
    remembered = functools.cache(lambda registered: compute())
    return lambda: remembered(_count_composites(len(sys.modules), len(library._impls), len(torch.ops.loaded_libraries)))


@functools.lru_cache(1)
def _count_composites(*_: int) -> int:
    """Counting takes milliseconds, and only an import, a library or a call from Python registers a kernel."""
    return len(torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd"))


# Each decomposition would search every operator namespace, twice over, for the same answer.
_composite_operators = _until_an_operator_is_registered(_collect)
_default_entries = _until_an_operator_is_registered(lambda: CustomDecompTable().materialize())


def _default_table() -> CustomDecompTable:
    table = CustomDecompTable.__new__(CustomDecompTable)
    table.decomp_table, table.deleted_custom_ops, table.has_materialized = dict(_default_entries()), set(), True
    return table


def _decompositions_of(operators: list[Any]) -> Any:
    """The original sorts the whole table by packet, even where no packet is asked for."""
    if all(isinstance(operator, OpOverload) for operator in operators):
        return {operator: decomposition_table[operator] for operator in operators if operator in decomposition_table}
    return get_decompositions(operators)


def _py_impl_without_annotations(operator: Any, key: Any) -> Any:
    """The original builds two generic `Callable` types on each of its thousands of calls."""
    if type(key) is not torch._C.DispatchKey or key in operator.py_kernels:
        return _py_impl(operator, key)

    def register(kernel: Any) -> Any:
        operator.py_kernels[key] = kernel
        operator._dispatch_cache.clear()
        return kernel

    return register


def _decompose_unless_idle(program: ExportedProgram, table: Any = None, *args: Any, **kwargs: Any) -> ExportedProgram:
    """The first retrace has an empty table and makes the graph functional. After it, only the table can change it."""
    module = program.graph_module
    if table is not None and (nodes := _nodes_if_plain(program)) is not None:
        if all(_is_functional(node.target) for node in nodes):
            _functional.add(module)
        if module in _functional and not any(node.target in table for node in nodes):
            return program
        if not len(table) and _can_wait(nodes):
            return program
    result: ExportedProgram = _run_decompositions(program, table, *args, **kwargs)
    _functional.add(result.graph_module)
    return result


def _nodes_if_plain(program: ExportedProgram) -> list[Node] | None:
    """A plain graph has no branches, symbolic shapes, changed inputs, dead nodes or constants made while tracing."""
    signature = program.graph_signature
    if program.range_constraints or len(signature.output_specs) != len(signature.user_outputs):
        return None
    nodes = [node for node in program.graph.nodes if node.op not in ("placeholder", "output")]
    is_plain = all(
        isinstance(node.target, OpOverload) and node.users and node.target.__name__ not in _DROPPED_BY_A_RETRACE
        for node in nodes
    )
    return nodes if is_plain else None


def _is_functional(operator: Any) -> bool:
    if any(argument.alias_info for argument in operator._schema.arguments):
        return operator.__name__ in _PLAIN_VIEWS
    return not _is_cia_op(operator) or _is_preservable_cia_op(operator)


def _can_wait(nodes: list[Node]) -> bool:
    """Whether the next retrace can make the graph functional as it decomposes it, with the same result.

    A decomposition written in Python may give other strides than the operator did, and `reshape` goes by strides.
    """
    table = _default_entries()
    for node in nodes:
        operator: Any = node.target
        if operator._schema.is_mutable:
            source: Any = node.args[0]
            if source.op != "call_function" or source.target._schema.returns[0].alias_info:
                return False
        elif operator in table and not _is_cia_op(operator):
            return False
    return True
