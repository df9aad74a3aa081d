"""lowerit: PyTorch models to Arm targets, with every stage cached.

The public API is `__all__` here and in `toolchain.ethosu`, and `PIPELINE.describe()`, which dodo.py calls.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolchain.cli.pytest_api import assert_passes, assert_wrapper_is_current
    from toolchain.spec.case import Case, Streams, depends_on
    from toolchain.spec.expect import Expect, ExpectedFailure
    from toolchain.spec.quantization import Quantization

__all__ = [
    "Case",
    "Expect",
    "ExpectedFailure",
    "Quantization",
    "Streams",
    "assert_passes",
    "assert_wrapper_is_current",
    "depends_on",
]

_HOMES = {
    "Case": "spec.case",
    "Expect": "spec.expect",
    "ExpectedFailure": "spec.expect",
    "Quantization": "spec.quantization",
    "Streams": "spec.case",
    "assert_passes": "cli.pytest_api",
    "assert_wrapper_is_current": "cli.pytest_api",
    "depends_on": "spec.case",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on demand, so that importing one layer does not load the others."""
    if name not in _HOMES:
        raise AttributeError(f"module 'toolchain' has no attribute {name!r}")
    return getattr(importlib.import_module(f"toolchain.{_HOMES[name]}"), name)
