"""Tells whether code that we replace is still as it was released, so that no edit to it is ever patched over."""

import contextlib
import functools
import inspect
import linecache
import zlib
from collections.abc import Callable
from typing import Any
from unittest import mock

from toolchain.spec.errors import UserError

_CHECKSUMS = {
    "EthosUBackend._compile_tosa_flatbuffer": 0x23D3F482,
    "VgfBackend._compile_tosa_flatbuffer": 0x23847C00,
    "BasePipeline.run": 0x99209651,
}


def replacing(owner: type, name: str, stand_in: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    """Patches a method with one that never calls it. An edit to the method could have no effect, and so is refused."""
    original, method = getattr(owner, name), f"{owner.__name__}.{name}"
    if checksum(original) != _CHECKSUMS[method]:
        raise UserError(
            f"{method} in {inspect.getfile(owner)} is not as in ExecuTorch 1.6.0. lowerit runs its own code in the "
            "place of that method, so the edit would have no effect; undo it, or move it to the code that it calls"
        )
    return mock.patch.object(owner, name, stand_in)


@functools.cache
def checksum(function: Callable[..., Any]) -> int | None:
    """Covers the lines of its source, other than comments and empty ones. A wrapper counts, not what it wraps."""
    if (code := getattr(function, "__code__", None)) is None:
        return None
    # `inspect.getsource` would resolve the path of every loaded module, which takes longer than an export.
    linecache.checkcache(code.co_filename)
    lines = "".join(inspect.getblock(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :])).splitlines()
    return zlib.crc32("\n".join(line for line in lines if line.strip()[:1] not in ("", "#")).encode())
