"""Lets Arm's backend take one more operator, which it then lowers to a table as it does tanh."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from executorch.backends.arm._passes.insert_table_ops import TableOps
from executorch.backends.arm.operator_support.tosa_profile_supported_op_lists import TOSA_PRO_INT_SupportList
from executorch.backends.arm.quantizer.quantizer_support import TOSA_QUANTIZER_SUPPORT_DICT
from executorch.exir.dialects._ops import ops


def quantizing(operator: Any) -> contextlib.AbstractContextManager[Any]:
    return mock.patch.dict(TOSA_QUANTIZER_SUPPORT_DICT, {(operator,): None})


@contextlib.contextmanager
def lowering_to_tables(operator: Any, function_of: Callable[[Any], Callable[[Any], Any]]) -> Iterator[None]:
    """`function_of` gives, for a node, the function that its table holds."""
    edge = getattr(getattr(ops.edge, operator.namespace), operator.overloadpacket.__name__).default
    others = TableOps.__getitem__

    def function(tables: Any, node: Any) -> Any:
        return function_of(node) if node.target == edge else others(tables, node)

    TOSA_PRO_INT_SupportList.add(edge)
    try:
        with (
            mock.patch.object(TableOps, "special_table_ops", {*TableOps.special_table_ops, edge}),
            mock.patch.object(TableOps, "__getitem__", function),
        ):
            yield
    finally:
        TOSA_PRO_INT_SupportList.discard(edge)
