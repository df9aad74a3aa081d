"""Patches that spare torch and ExecuTorch work whose result they have already, or never use.

None may change a byte of any artifact. They apply only to the code that they were written against, and
LOWERIT_SPEEDUPS=0 turns them off. benchmarks/same_bytes.py and tests/e2e/test_one_shot.py compare our artifacts with
those of unpatched processes.
"""

import contextlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
import torchao
import torchgen  # noqa: F401

Patch = tuple[Any, str, Any]
"""A module or class, the name of one of its own attributes, and the value to put there."""

_WRITTEN_FOR = ("2.15.0", "0.18.0")
# The modules that define what we patch. An edit to one turns the patches off, and so takes effect.
_CHECKSUMS = {
    "torch._decomp.__init__": 0x6F057FD5,
    "torch._dynamo.funcname_cache": 0x1298DDCF,
    "torch._dynamo.functional_export": 0xA840EEEB,
    "torch._dynamo.symbolic_convert": 0xD66F7D50,
    "torch._dynamo.utils": 0x319C0487,
    "torch._export.pass_base": 0x12AB9AC3,
    "torch._export.serde.serialize": 0x1D2F8A5B,
    "torch._export.utils": 0x22C7A175,
    "torch._inductor.fx_passes.post_grad": 0x76242FE0,
    "torch._ops": 0x0E01D705,
    "torch._subclasses.fake_tensor": 0xB15E4BB6,
    "torch.export.decomp_utils": 0x4E0BDC16,
    "torch.export.exported_program": 0xB8F932A4,
    "torch.fx.experimental.proxy_tensor": 0x1CD43B6D,
    "torch.fx.graph": 0x238ED005,
    "torch.fx.graph_module": 0xD5725C94,
    "torch.fx.interpreter": 0xE5769D2F,
    "torch.fx.proxy": 0x73CD4E1F,
    "torch.utils._traceback": 0x3946AC80,
    "torchao.quantization.pt2e.observer": 0x71589F8D,
    "torchao.quantization.pt2e.qat_utils": 0xCC650FC8,
    "torchgen.model": 0xAC1C2433,
}
_STANDARD = ("typing", "traceback")


def _is_as_released(module: str) -> bool:
    package, *steps = module.split(".")
    path = Path(sys.modules[package].__path__[0], *steps).with_suffix(".py")
    return path.is_file() and zlib.crc32(path.read_bytes()) == _CHECKSUMS[module]


# Reading the files here also makes every stage that imports this module depend on them.
_ARE_AS_RELEASED = [_is_as_released(module) for module in _CHECKSUMS]


def enabled() -> bool:
    versions = tuple(package.__version__.partition("+")[0] for package in (torch, torchao))
    return versions == _WRITTEN_FOR and all(_ARE_AS_RELEASED) and os.environ.get("LOWERIT_SPEEDUPS") != "0"


@contextlib.contextmanager
def applying(*groups: Callable[[], Iterable[Patch]], checked: Iterable[str] = ()) -> Iterator[None]:
    """A group is left out if other code has replaced one of its functions.

    `checked` names further modules that the caller has found to be as released.
    """
    known = {*(name.removesuffix(".__init__") for name in _CHECKSUMS), *checked, *_STANDARD}
    with contextlib.ExitStack() as stack:
        for group in groups if enabled() else ():
            patches = list(group())
            homes = filter(None, (_home(vars(owner)[name]) for owner, name, _ in patches))
            if all(home in known or home.startswith(__name__) for home in homes):
                for owner, name, value in patches:
                    stack.callback(setattr, owner, name, vars(owner)[name])
                    setattr(owner, name, value)
        yield


def _home(value: Any) -> str | None:
    """The module whose code a function or class is. A wrapper copies `__module__`, but not the globals."""
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    return str(getattr(value, "__module__", None)) if callable(value) else None
