"""What rewrites need to know of graphs and operators, and torch keeps private."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.graph import _PyTreeCodeGen

ASSERTION = torch.ops.aten._assert_tensor_metadata.default


def is_whole_program(graph: Graph) -> bool:
    """It is false for the body of a branch or a loop, which cannot hold constants of its own."""
    return isinstance(graph._codegen, _PyTreeCodeGen)


def is_view(node: Node) -> bool:
    """Whether its result may share memory with its first argument."""
    schema = getattr(node.target, "_schema", None)
    return bool(schema and schema.arguments and schema.arguments[0].alias_info)


def written_arguments(node: Node) -> list[Any]:
    schema = getattr(node.target, "_schema", None)
    given = dict(zip((one.name for one in schema.arguments), node.args, strict=False)) | node.kwargs if schema else {}
    written = (one.name for one in schema.arguments if one.alias_info and one.alias_info.is_write) if schema else ()
    values = [given[name] for name in written if name in given]
    return [one for value in values for one in (value if isinstance(value, list | tuple) else [value])]


def is_erased(node: Node) -> bool:
    return bool(node._erased)


def argument_names(node: Node) -> list[str]:
    return [one.name for one in node.target._schema.arguments]


def is_changed(node: Node) -> bool:
    """Whether some operator writes to its value, or to a view of it."""

    def is_alias(user: Node) -> bool:
        return user.target == operator.getitem or (is_view(user) and user.args[0] is node)

    return any(node in written_arguments(user) or (is_alias(user) and is_changed(user)) for user in node.users)
