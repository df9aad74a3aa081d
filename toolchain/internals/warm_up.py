"""Keeps the work that a process has done from changing what it and its children can do next."""

import torch
from executorch.exir.backend.utils import is_same_node
from torch._dynamo import functional_export
from torchao.utils import _assert_and_get_unique_device

from toolchain.internals.speedups import tracing


def forgo_fake_devices() -> None:
    """Tracing registers a stand-in for CUDA. Autograd would then start threads for it, and `backward()` abort."""
    torch._C._ensureCUDADeviceGuardSet = lambda: None


def release_graphs() -> None:
    """These caches would keep every graph alive, with its weights."""
    is_same_node.cache_clear()
    _assert_and_get_unique_device.cache_clear()
    for names in (vars(functional_export), vars(tracing)):  # Dynamo leaves its result in the traced code's globals.
        for name in [name for name in names if name.startswith("__compiled_fn")]:
            del names[name]
