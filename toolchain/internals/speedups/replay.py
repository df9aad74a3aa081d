"""Nearly every pass replays the whole graph. These patches make the same nodes, without what only a trace needs."""

import copy
import functools
import operator
from collections.abc import Iterator
from typing import Any

from executorch.exir import pass_base
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from torch._export import pass_base as torch_pass_base
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node, Proxy
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.symbolic_shapes import compute_unbacked_bindings
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import map_arg
from torch.fx.proxy import _COPY_META_FIELDS, _get_seq_nr

from toolchain.internals.speedups import Patch
from toolchain.internals.speedups.fake_tensors import PLAIN, form_of

_BASE, _TORCH_BASE = pass_base._ExportPassBase, torch_pass_base._ExportPassBaseDeprecatedDoNotUse
_TRACERS = (pass_base.ExportPass.ExportTracer, _BASE.ExportTracer, _TORCH_BASE.ExportTracer)
_PROXY_VALUES = (pass_base.ProxyValue, torch_pass_base.ProxyValue)
_CREATED = [fx_traceback.NodeSourceAction.CREATE]
_MADE_BY = "_lowerit_made_by"


def patches() -> Iterator[Patch]:
    for base, value in zip((_BASE, _TORCH_BASE), _PROXY_VALUES, strict=True):
        yield base, "_fx", _replaying(base._fx, value)
        yield base.ExportInterpreter, "run_node", _run_node
    yield _BASE, "placeholder", _placeholder


class _UnusualError(Exception):
    """The call has an argument that only the original code can handle."""


class _Note:
    """Says which call made a fake tensor, and which replay has used it last."""

    def __init__(self, call: list[Any] | None = None, kept: Any = None) -> None:
        self.call, self.kept, self.replay = call, kept, None

    def __deepcopy__(self, memo: Any) -> "_Note":
        return _Note()


def _run_node(interpreter: Any, node: Node) -> Any:
    """The original also formats each node, for a text that only one debugging pass reads."""
    interpreter.node, interpreter.callback.node_debug_str, outer = node, node.name, fx_traceback.current_meta
    if fx_traceback.should_preserve_node_meta and node.meta:
        source = fx_traceback.NodeSource(node, f"Interpreter_{type(interpreter).__name__}", _CREATED)
        fx_traceback.current_meta = node.meta | {"from_node": [source]}
    try:
        if all(map(interpreter.env.__contains__, node._input_nodes)):
            args, kwargs = map_arg((node.args, node.kwargs), interpreter.env.__getitem__)
        else:
            args, kwargs = interpreter.fetch_args_kwargs_from_env(node)  # It names the node that is missing.
        return getattr(interpreter, node.op)(node.target, args, kwargs)
    finally:
        fx_traceback.current_meta = outer


def _placeholder(graph_pass: Any, name: str, value: Any, meta: Any) -> Any:
    graph = graph_pass.tracer.graph
    node = _append(graph, "placeholder", name, (), {}, graph._target_to_str(name))
    meta.data["val"] = value
    object.__setattr__(node, "meta", meta.data)
    return pass_base.ProxyValue(value, Proxy(node, graph_pass.tracer))


def _replaying(original: Any, proxy_value: type) -> Any:
    def replay(graph_pass: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        tracer, is_operator = graph_pass.tracer, isinstance(target, OpOverload | EdgeOpOverload)
        if type(tracer) not in _TRACERS or not (is_operator or kind == "output" or target is operator.getitem):
            return original(graph_pass, kind, target, args, kwargs, meta)
        call: list[Any] = [target._op if isinstance(target, EdgeOpOverload) else target, *kwargs]
        try:
            (values, named_values), (nodes, named) = _apart((args, [*kwargs.values()]), proxy_value, call)
        except _UnusualError:
            return original(graph_pass, kind, target, args, kwargs, meta)
        if may_alias := is_operator and _may_alias(target):
            call += map(id, _tensors((values, named_values)))
        if not is_operator or (result := _known(meta.data.get("val"), call, tracer)) is None:
            result = getattr(graph_pass.interpreter, kind)(target, values, dict(zip(kwargs, named_values, strict=True)))
            if is_operator and not target._schema.is_mutable:
                _note(result, call, (values, named_values) if may_alias else None)
        name = tracer.graph._target_to_str(target.overloadpacket.__name__ if isinstance(target, OpOverload) else target)
        node = _append(tracer.graph, kind, target, tuple(nodes), dict(zip(kwargs, named, strict=True)), name)
        _inherit(node, meta.data)
        shape_env = graph_pass.fake_tensor_mode and graph_pass.fake_tensor_mode.shape_env
        if bindings := compute_unbacked_bindings(shape_env, result):
            node.meta["unbacked_bindings"] = bindings
        if type(result) is FakeTensor:
            node.meta.update(val=result, tensor_meta=None)
        else:
            tracer.set_metadata(node, result)
        return proxy_value(result, Proxy(node, tracer))

    return replay


@functools.cache
def _may_alias(target: Any) -> bool:
    return any(argument.alias_info for argument in target._schema.arguments)


def _apart(value: Any, proxy_value: type, call: list[Any]) -> tuple[Any, Any]:
    """An argument as the operator takes it, and as its node does. All that decides the result is added to `call`."""
    kind: Any = type(value)
    if kind in PLAIN:
        call += (kind, value)
        return value, value
    if kind is proxy_value and type(value.proxy_or_node) is Proxy:
        data = value.data
        # A value that has no form equals no other, so its call is never remembered.
        call.append((form_of(data) if type(data) is FakeTensor else None) or object())
        return data, value.proxy_or_node.node
    if kind in (tuple, list, immutable_list):
        call.append(len(value))
        pairs = [_apart(item, proxy_value, call) for item in value]
        return kind([pair[0] for pair in pairs]), (tuple if kind is tuple else list)([pair[1] for pair in pairs])
    raise _UnusualError


def _tensors(value: Any) -> Iterator[FakeTensor]:
    if type(value) is FakeTensor:
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors(item)


def _known(value: Any, call: list[Any], tracer: Any) -> FakeTensor | None:
    """The node's old result, if an equal call made it, and no pass has changed it in place."""
    note = vars(value).get(_MADE_BY) if type(value) is FakeTensor else None
    if note is None or value.fake_mode is not tracer.fake_tensor_mode or note.call != [*call, form_of(value)]:
        return None
    # A pass may make several nodes from one, and those must not share a tensor.
    if note.replay is (replay := vars(tracer).setdefault(_MADE_BY, object())):
        return None
    note.replay = replay
    return value


def _note(result: Any, call: list[Any], kept: Any) -> None:
    """The arguments of a view are kept alive, so that no other tensor takes one of their ids."""
    if type(result) is FakeTensor and _MADE_BY not in vars(result) and (form := form_of(result)):
        vars(result)[_MADE_BY] = _Note([*call, form], kept)


def _append(graph: Any, kind: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str) -> Node:
    """As `create_node` of a graph that has no module yet, for arguments that are known to hold no symbol."""
    node = Node(graph, graph._graph_namespace.create_name(name, None), kind, target, args, kwargs)
    graph._graph_namespace.associate_name_with_obj(node.name, node)
    graph._insert(node)
    graph._find_nodes_lookup_table.insert(node)
    graph._len += 1
    return node


def _inherit(node: Node, given: dict[str, Any]) -> None:
    """A node gets the metadata that the pass gives it, on top of some from the node that is being replayed."""
    replayed, meta = fx_traceback.current_meta if fx_traceback.should_preserve_node_meta else None, node.meta
    if replayed is not None:
        if replayed.get("stack_trace") and node.op != "output":
            meta["stack_trace"] = replayed["stack_trace"]
        for field in _COPY_META_FIELDS:
            if field in replayed and field not in given:
                meta[field] = copy.copy(replayed[field])
        if "seq_nr" not in given and (number := _get_seq_nr(node.name)) is not None:
            meta["seq_nr"] = number
    meta.update(given)
