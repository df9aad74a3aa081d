"""An operator's signature, which torch keeps under a private name."""

from typing import Any


def kernel_arguments(kernel: Any) -> list[Any]:
    """A .pte passes every argument by position; Python takes all of them by name."""
    return list(kernel._schema.arguments)
