"""Torch remembers the shapes that operators gave, but not for quantize and dequantize, and not beyond an export."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode

from toolchain.internals.speedups import Patch

_validate = FakeTensorMode._validate_cache_key


def patches() -> Iterator[Patch]:
    yield FakeTensorMode, "_validate_cache_key", _allow_quantization
    yield FakeTensorMode, "cache_clear", classmethod(lambda mode: None)
    # Each mode reads the source of its whole stack, for a message about mixing two modes.
    yield fake_tensor, "traceback", SimpleNamespace(extract_stack=list, format_list=list)


def _allow_quantization(mode: FakeTensorMode, operator: Any, args: Any, kwargs: Any) -> None:
    if operator.namespace != "quantized_decomposed":
        _validate(mode, operator, args, kwargs)
