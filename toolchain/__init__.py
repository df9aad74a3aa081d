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

# A name is taken from the first of these that has it, so a model's file never loads pytest.
_HOMES = ("spec.expect", "spec.quantization", "spec.case", "cli.pytest_api")


def __getattr__(name: str) -> Any:
    """Imports a public name on demand, so that importing one layer does not load the others."""
    if name not in __all__:
        raise AttributeError(f"module 'toolchain' has no attribute {name!r}")
    modules = (importlib.import_module(f"toolchain.{home}") for home in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
