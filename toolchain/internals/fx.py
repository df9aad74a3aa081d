"""What rewrites need to know of graphs and operators, and torch keeps private."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.graph import _PyTreeCodeGen

ASSERTION = torch.ops.aten._assert_tensor_metadata.default


def is_whole_program(graph: Graph) -> bool:
    """The body of a branch or a loop is no whole program, and cannot hold constants of its own."""
    return isinstance(graph._codegen, _PyTreeCodeGen)


def schema_arguments(operator: Any) -> list[Any]:
    """An operator's parameters in order. Anything that is no operator has none."""
    return list(operator._schema.arguments) if hasattr(operator, "_schema") else []


def is_view(node: Node) -> bool:
    """Whether its result may share memory with its first argument."""
    return any(argument.alias_info for argument in schema_arguments(node.target)[:1])


def written_arguments(node: Node) -> list[Any]:
    arguments = schema_arguments(node.target)
    given = dict(zip((argument.name for argument in arguments), node.args, strict=False)) | node.kwargs
    written = (argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write)
    values = [given[name] for name in written if name in given]
    return [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]


def times_written(tensor: torch.Tensor) -> int:
    """Counts the writes in place to the tensor, and to its views."""
    return int(tensor._version)


def is_erased(node: Node) -> bool:
    return bool(node._erased)


def is_changed(node: Node) -> bool:
    """Whether some operator writes to its value, or to a view of it."""

    def is_alias(user: Node) -> bool:
        return user.target == operator.getitem or (is_view(user) and user.args[0] is node)

    return any(node in written_arguments(user) or (is_alias(user) and is_changed(user)) for user in node.users)
