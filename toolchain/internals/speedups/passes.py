"""The patches for quantizing and lowering, among them those that make ExecuTorch's passes cheap to create."""

import contextlib
import functools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from executorch.exir import delegate, pass_base, tensor
from executorch.exir.dialects.edge import _ops as edge_ops
from torch._export import pass_base as torch_pass_base
from torch.fx import Graph, GraphModule, Interpreter, Proxy
from torch.fx import traceback as fx_traceback
from torch.fx.graph import CodeGen
from torch.fx.immutable_collections import immutable_list
from torch.utils import _pytree as pytree

from toolchain.internals.speedups import (
    Patch,
    applying,
    batch_norms,
    calibration,
    code_generation,
    decomposition,
    delegates,
    fake_tensors,
    repeated,
    replay,
)

# ExecuTorch's developers edit it in place, so its version says too little. An edit must never be patched over.
_CHECKSUMS = {pass_base: 0x48412787, delegate: 0x141AA3C1, tensor: 0x234F0EC4, edge_ops: 0x5A672FB5}
_IDLE_INTERPRETER = Interpreter(GraphModule(torch.nn.Module(), Graph()))
_TORCH_BASE = torch_pass_base._ExportPassBaseDeprecatedDoNotUse
_dim_order = tensor.dim_order_from_stride
_remembered_dim_order = functools.lru_cache(4096)(_dim_order)
_describe_operator = functools.cache(edge_ops.EdgeOpOverload.__repr__)


@contextlib.contextmanager
def faster_passes() -> Iterator[None]:
    """Applies the patches for quantizing and lowering, where none of a user's code runs."""
    others = (batch_norms, calibration, code_generation, decomposition, fake_tensors, repeated)
    with applying(_patches, *(module.patches for module in others), checked=[one.__name__ for one in _CHECKSUMS]):
        yield


@functools.cache
def is_executorch_as_released() -> bool:
    return all(zlib.crc32(Path(str(module.__file__)).read_bytes()) == crc for module, crc in _CHECKSUMS.items())


def _patches() -> Iterator[Patch]:
    if is_executorch_as_released():
        yield from delegates.patches()
        yield from replay.patches()
        yield pass_base._ExportPassBase, "__init__", _initialise
        yield pass_base._ExportPassBase, "call_submodule", _call_submodule
        for tracer in (pass_base.ExportPass.ExportTracer, _TORCH_BASE.ExportTracer):
            yield tracer, "create_arg", functools.partialmethod(_create_arg, tracer.create_arg)
        yield edge_ops.EdgeOpOverload, "__str__", lambda operator: _describe_operator(operator)
        yield tensor, "dim_order_from_stride", _dim_order_of


def _dim_order_of(stride: Any, sizes: Any = None) -> Any:
    """The original defines a class on each call."""
    if all(type(number) is int for number in (*stride, *(sizes or ()))):
        return _remembered_dim_order(tuple(stride), sizes if sizes is None else tuple(sizes))
    return _dim_order(stride, sizes)


def _call_submodule(graph_pass: Any, module: GraphModule, inputs: Any) -> Any:
    """The original builds an empty module for each replay."""
    outer = graph_pass.tracer, graph_pass.interpreter
    tracer = graph_pass.tracer = graph_pass.ExportTracer(graph_pass, module.graph._codegen)
    tracer.fake_tensor_mode = outer[0].fake_tensor_mode
    interpreter, graph_pass.interpreter = graph_pass.ExportInterpreter(graph_pass, module), _IDLE_INTERPRETER
    with fx_traceback.preserve_node_meta():
        interpreter.run(*map(_data_of, inputs))
    replayed = GraphModule(graph_pass.tracer.root, graph_pass.tracer.graph)
    graph_pass._validate_symbolic_input_snapshots(module, replayed)
    replayed.meta = module.meta.copy()
    graph_pass.tracer, graph_pass.interpreter = outer
    return pass_base.PassResult(replayed, True)


def _data_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value
    return pytree.tree_map_only(pass_base.ProxyValue, lambda proxy: proxy.data, value)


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
    if kind in fake_tensors.PLAIN:
        return value
    if kind is Proxy:
        return value.node
    if kind in (tuple, list, immutable_list):
        return (tuple if kind is tuple else list)(_create_arg(tracer, original, item) for item in value)
    return {} if kind is dict and not value else original(tracer, value)
