"""To learn the shapes of a delegate's outputs, ExecuTorch runs its whole graph again, although that has noted them."""

from collections.abc import Iterator
from typing import Any

import torch
from executorch.exir.delegate import executorch_call_delegate
from torch._prims_common import make_contiguous_strides_for
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from toolchain.internals.speedups import Patch

_handlers = executorch_call_delegate.python_key_table


def patches() -> Iterator[Patch]:
    yield executorch_call_delegate, "python_key_table", _handlers | {FakeTensorMode: _outputs}


def _outputs(mode: FakeTensorMode, delegate: Any, *args: Any) -> Any:
    program, signature = delegate.original_module, delegate.original_module.graph_signature
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    inputs, outputs = (list(map(values.get, names)) for names in (signature.user_inputs, signature.user_outputs))
    given, taken, made = ([_plain_form(value) for value in side] for side in (args, inputs, outputs))
    if None in (*given, *made) or given != taken or len(made) != len(signature.output_specs):
        return _handlers[FakeTensorMode](mode, delegate, *args)
    with mode:
        return program.call_spec.out_spec.unflatten([torch.empty(shape, dtype=dtype) for shape, dtype in made])


def _plain_form(value: Any) -> Any:
    """Even an axis of size 1 must have the usual stride, since the order of the axes is read from the strides."""
    if type(value) is not FakeTensor or value._has_symbolic_sizes_strides or value.requires_grad:
        return None
    return (value.shape, value.dtype) if value.stride() == make_contiguous_strides_for(value.shape) else None
