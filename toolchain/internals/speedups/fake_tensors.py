"""Torch remembers the shapes that operators gave, but not for quantize and dequantize, and not beyond an export.

For tensors whose shapes are plain numbers, these patches also make its cache quicker to ask.
"""

import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.immutable_collections import immutable_list

from toolchain.internals.speedups import Patch

PLAIN = frozenset((int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format))
_CPU = torch.device("cpu")
_MEMOS = ("nonzero_memo", "item_memo", "unique_memo", "unique_consecutive_memo", "nested_int_memo")
_UNSET = dict.fromkeys(("constant", "pytype", "dispatch_keys", "real_tensor"))
_UNSET |= {f"_{memo}{part}": None for memo in _MEMOS for part in ("", "_vc", "_epoch")}
_validate = FakeTensorMode._validate_cache_key
_cache_key = FakeTensorMode._cache_key
_output = FakeTensorMode._output_from_cache_entry
_avoids_devices = functools.cache(lambda ask=FakeTensorMode.avoid_device_init.fget: ask(None))


def patches() -> Iterator[Patch]:
    yield FakeTensorMode, "_validate_cache_key", _allow_quantization
    yield FakeTensorMode, "_cache_key", _quick_key
    yield FakeTensorMode, "_output_from_cache_entry", _quick_output
    yield FakeTensorMode, "cache_clear", classmethod(lambda mode: None)
    yield FakeTensorMode, "avoid_device_init", property(lambda mode: _avoids_devices())
    # Each mode reads the source of its whole stack, for a message about mixing two modes.
    yield fake_tensor, "traceback", SimpleNamespace(extract_stack=list, format_list=list)


def form_of(tensor: FakeTensor) -> tuple[Any, ...] | None:
    """All that an operator's result may depend on. A constant has none, nor has a tensor that is not plainly dense."""
    if tensor.constant is not None or tensor._has_symbolic_sizes_strides or tensor.layout is not torch.strided:
        return None
    if tensor.is_nested or tensor.dispatch_keys is not None:
        return None
    place = tensor.fake_device, tensor.storage_offset(), tensor.untyped_storage().nbytes()
    flags = tensor.requires_grad, torch._C._dispatch_keys(tensor).raw_repr()
    return tensor.dtype, tensor.shape, tensor.stride(), place, flags


def new_fake(mode: FakeTensorMode, shape: Any, stride: Any, dtype: torch.dtype, requires_grad: bool) -> FakeTensor:
    """A tensor on the CPU. FakeTensor's constructor takes three times as long."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        empty = torch.empty_strided(shape, stride, dtype=dtype, device="meta")
        fake = torch.Tensor._make_subclass(
            FakeTensor, empty, requires_grad, dispatch_device=True, device_for_backend_keys=_CPU
        )
    if mode._allow_unsafe_data_ptr_access:
        torch._C._set_warn_deprecated_on_mutable_data_ptr(fake)
    else:
        torch._C._set_throw_on_mutable_data_ptr(fake)
    vars(fake).update(_UNSET, _fake_device=_CPU, fake_mode=mode)
    return fake


def _allow_quantization(mode: FakeTensorMode, operator: Any, args: Any, kwargs: Any) -> None:
    if operator.namespace != "quantized_decomposed":
        _validate(mode, operator, args, kwargs)


def _quick_key(mode: FakeTensorMode, state: Any, operator: Any, args: Any, kwargs: Any) -> Any:
    parts = [_quick_key, operator, torch.get_default_dtype(), torch._C._get_default_device(), *kwargs]
    parts += torch.is_inference_mode_enabled(), mode.shape_env and mode.shape_env.settings, get_proxy_mode() is None
    pending = [*args, *kwargs.values()]
    for value in pending:
        if (kind := type(value)) in PLAIN:
            parts += kind, value
        elif kind is FakeTensor and value.fake_mode is mode and (form := form_of(value)):
            parts.append(form)
        elif kind in (list, tuple, immutable_list, torch.Size):
            parts += kind, len(value)
            pending += value
        else:
            return _cache_key(mode, state, operator, args, kwargs)
    return fake_tensor._DispatchCacheKey((len(args), *parts))


def _quick_output(mode: FakeTensorMode, state: Any, entry: Any, key: Any, args: Any) -> Any:
    made = None if entry.is_output_tuple else entry.output_infos[0]
    if made and made.inplace_idx is None and made.view_idx is None and (form := made.metadata):
        is_plain = form.device == _CPU and form.layout is torch.strided and not (form.is_conj or form.is_neg)
        if is_plain and all(type(number) is int for number in (*form.shape, *form.stride)):
            return new_fake(mode, form.shape, form.stride, form.dtype, form.requires_grad)
    return _output(mode, state, entry, key, args)
