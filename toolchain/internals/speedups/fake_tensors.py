"""Torch remembers the shapes that its own operators gave, but works out those of quantize and dequantize each time."""

from collections.abc import Iterator
from typing import Any

from torch._subclasses.fake_tensor import FakeTensorMode

from toolchain.internals.speedups import Patch

_validate = FakeTensorMode._validate_cache_key


def patches() -> Iterator[Patch]:
    yield FakeTensorMode, "_validate_cache_key", _allow_quantization


def _allow_quantization(mode: FakeTensorMode, operator: Any, args: Any, kwargs: Any) -> None:
    if operator.namespace != "quantized_decomposed":
        _validate(mode, operator, args, kwargs)
