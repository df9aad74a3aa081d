"""Changes to the lookup tables that Arm's backend makes, and to the operators that it makes them for."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from executorch.backends.arm._passes.insert_table_ops import TableOps
from executorch.backends.arm.quantizer.quantizer_support import TOSA_QUANTIZER_SUPPORT_DICT
from executorch.exir.dialects._ops import ops
from torch.fx import Graph, Node

from toolchain.internals.lowering import mark_as_quantized

_ENTRIES_IN_16_BITS = 513
_GENTLY_CURVED = (ops.edge.aten.hardswish.default, ops.edge.aten.silu.default, ops.edge.aten.gelu.default)


def quantizing(operator: Any) -> contextlib.AbstractContextManager[Any]:
    return mock.patch.dict(TOSA_QUANTIZER_SUPPORT_DICT, {(operator,): None})


@contextlib.contextmanager
def lowering_to_tables(operator: Any, graph: Graph, function_of: Callable[[Node], Any]) -> Iterator[None]:
    """`function_of` gives, for a node, the function that its table holds."""
    for node in graph.find_nodes(op="call_function", target=operator):
        mark_as_quantized(node)
    edge = getattr(getattr(ops.edge, operator.namespace), operator.overloadpacket.__name__).default
    others = TableOps.__getitem__

    def function(tables: Any, node: Node) -> Any:
        return function_of(node) if node.target == edge else others(tables, node)

    with (
        mock.patch.object(TableOps, "special_table_ops", {*TableOps.special_table_ops, edge}),
        mock.patch.object(TableOps, "__getitem__", function),
    ):
        yield


@contextlib.contextmanager
def centred_tables(note: Callable[[Node], None]) -> Iterator[None]:
    """A straight line between two entries lies wholly to one side of a curve. This moves it to the curve's middle."""
    exact = TableOps.__getitem__

    def function(tables: Any, node: Node) -> Any:
        def centred(x: torch.Tensor) -> torch.Tensor:
            values = exact(tables, node)(x)
            if len(x) == _ENTRIES_IN_16_BITS:
                note(node)
                values[1:-1] -= values.diff(n=2) / 12
            return values

        return centred if node.target in _GENTLY_CURVED else exact(tables, node)

    with mock.patch.object(TableOps, "__getitem__", function):
        yield
