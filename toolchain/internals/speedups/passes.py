"""ExecuTorch's passes each replay the whole graph. These patches make a pass cheap to create, and a replay cheap."""

import contextlib
import functools
import traceback
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from executorch.backends.arm._passes import arm_pass
from executorch.exir import delegate, pass_base
from torch._export import pass_base as torch_pass_base
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, GraphModule, Interpreter, Node, Proxy
from torch.fx.graph import CodeGen
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import map_aggregate

from toolchain.internals.speedups import (
    Patch,
    applying,
    batch_norms,
    calibration,
    code_generation,
    decomposition,
    delegates,
    fake_tensors,
)

# ExecuTorch's developers edit it in place, so its version says too little. An edit must never be patched over.
_CHECKSUMS = {pass_base: 0x48412787, arm_pass: 0x49BC487B, delegate: 0x141AA3C1}
_IDLE_INTERPRETER = Interpreter(GraphModule(torch.nn.Module(), Graph()))
_TORCH_BASE = torch_pass_base._ExportPassBaseDeprecatedDoNotUse
_PLAIN = {int, float, bool, str, type(None), torch.dtype}
_PROXY_VALUES = (pass_base.ProxyValue, torch_pass_base.ProxyValue)
_MADE_BY = "_lowerit_made_by"


@contextlib.contextmanager
def faster_passes() -> Iterator[None]:
    """Applies the patches for quantizing and lowering, where none of a user's code runs."""
    others = (batch_norms, calibration, code_generation, decomposition, fake_tensors)
    with applying(_patches, *(module.patches for module in others), checked=[pass_base.__name__]):
        yield


@functools.cache
def is_executorch_as_released() -> bool:
    return all(zlib.crc32(Path(str(module.__file__)).read_bytes()) == crc for module, crc in _CHECKSUMS.items())


def _patches() -> Iterator[Patch]:
    if is_executorch_as_released():
        yield from delegates.patches()
        yield pass_base._ExportPassBase, "__init__", _initialise
        for base in (pass_base._ExportPassBase, _TORCH_BASE):
            yield base, "_fx", functools.partialmethod(_replay, base._fx)
        for tracer in (pass_base.ExportPass.ExportTracer, _TORCH_BASE.ExportTracer):
            yield tracer, "create_arg", functools.partialmethod(_create_arg, tracer.create_arg)
        for interpreter in (pass_base._ExportPassBase.ExportInterpreter, _TORCH_BASE.ExportInterpreter):
            yield interpreter, "run_node", _run_node
        # Arm's passes format the whole stack for each node that they make, and keep one frame.
        yield arm_pass, "traceback", SimpleNamespace(format_stack=_last_two_frames)


def _last_two_frames() -> list[str]:
    return traceback.format_stack(limit=3)[:-1]


class _TracerOnDemand:
    """Most of the 150 passes that are made for a graph find nothing to do, and never trace."""

    fake_tensor_mode = None

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        tracer = self._owner.tracer = self._owner.ExportTracer(self._owner, CodeGen())
        tracer.fake_tensor_mode = self.fake_tensor_mode
        return getattr(tracer, name)


def _initialise(graph_pass: Any) -> None:
    graph_pass.interpreter, graph_pass.tracer = _IDLE_INTERPRETER, _TracerOnDemand(graph_pass)
    graph_pass.fake_tensor_mode = graph_pass.node_debug_str = None
    graph_pass._initialized = True


def _create_arg(tracer: Any, original: Any, value: Any) -> Any:
    """The original asks of each number in an argument whether it is a module, a parameter or a custom class."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is Proxy:
        return value.node
    if kind in (tuple, list, immutable_list):
        return (tuple if kind is tuple else list)(_create_arg(tracer, original, item) for item in value)
    return {} if kind is dict and not value else original(tracer, value)


def _run_node(interpreter: Any, node: Node) -> Any:
    """The original also formats each node, for a text that only one debugging pass reads."""
    interpreter.node, interpreter.callback.node_debug_str = node, node.name
    return Interpreter.run_node(interpreter, node)


def _replay(graph_pass: Any, original: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
    """Keeps a node's fake result if the last replay computed it by this very call, on these very fake tensors."""
    call, known = _identity(target, args, kwargs), meta.data.get("val")
    if call is None:
        return original(graph_pass, kind, target, args, kwargs, meta)
    if type(known) is not FakeTensor or vars(known).get(_MADE_BY, (None,))[0] != (call, _form(known)):
        result = original(graph_pass, kind, target, args, kwargs, meta)
        if type(made := result.data) is FakeTensor and _MADE_BY not in vars(made) and _is_static(made):
            # The arguments are kept alive, so that no other tensor takes one of their ids.
            vars(made)[_MADE_BY] = _Note(((call, _form(made)), _each(args, "data")))
        return result
    tracer = graph_pass.tracer
    name = tracer.graph._target_to_str(target.overloadpacket.__name__) if isinstance(target, OpOverload) else None
    proxy = tracer.create_proxy(kind, target, _each(args, "proxy"), dict(_each(kwargs, "proxy")), name=name)
    proxy.node.meta.update(meta.data, tensor_meta=None)
    return _PROXY_VALUES[isinstance(graph_pass, _TORCH_BASE)](known, proxy)


class _Note(tuple[Any, ...]):
    def __deepcopy__(self, memo: Any) -> tuple[None]:
        """A copy of a fake tensor was made by no call."""
        return (None,)


def _each(values: Any, attribute: str) -> Any:
    return map_aggregate(values, lambda value: getattr(value, attribute) if isinstance(value, _PROXY_VALUES) else value)


def _identity(target: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """Gives None for a call that may not be remembered: one that changes a tensor, or takes anything unusual."""
    if not hasattr(target, "_schema") or target._schema.is_mutable:
        return None
    parts: list[Any] = [target, *kwargs]
    pending = [*args, *kwargs.values()]
    while pending:
        value = pending.pop()
        if isinstance(value, _PROXY_VALUES):
            if type(value.data) is not FakeTensor or not _is_static(value.data):
                return None
            parts += (id(value.data), _form(value.data))
        elif isinstance(value, list | tuple):
            parts.append(len(value))
            pending += value
        elif value is None or isinstance(value, int | float | str | torch.dtype | torch.device | torch.memory_format):
            parts += (type(value), value)
        else:
            return None
    return parts


def _form(tensor: FakeTensor) -> tuple[Any, ...]:
    """A pass may change a tensor's type, shape and strides in place."""
    return tensor.dtype, tensor.shape, tensor.stride()


def _is_static(tensor: FakeTensor) -> bool:
    return tensor.constant is None and not tensor._has_symbolic_sizes_strides
