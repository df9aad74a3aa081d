"""Keeps the fork server's warm-up from changing what its children can do."""

import contextlib
from typing import Any
from unittest import mock

import torch


def without_fake_devices() -> contextlib.AbstractContextManager[Any]:
    """Tracing registers a stand-in for CUDA. Autograd would then start threads for it, and `backward()` abort."""
    return mock.patch.object(torch._C, "_ensureCUDADeviceGuardSet", lambda: None)
