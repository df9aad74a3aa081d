"""Patches that spare torch and ExecuTorch work whose result they have already, or never use.

None may change a byte of any artifact. They apply only to the versions that they were written against, and
LOWERIT_SPEEDUPS=0 turns them off. benchmarks/same_bytes.py and tests/e2e/test_one_shot.py compare our artifacts with
those of unpatched processes.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torchao

Patch = tuple[Any, str, Any]
"""A module or class, the name of one of its own attributes, and the value to put there."""

_WRITTEN_FOR = ("2.15.0", "0.18.0")


def enabled() -> bool:
    versions = tuple(package.__version__.partition("+")[0] for package in (torch, torchao))
    return versions == _WRITTEN_FOR and os.environ.get("LOWERIT_SPEEDUPS") != "0"


@contextlib.contextmanager
def applying(*groups: Callable[[], Iterable[Patch]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for group in groups if enabled() else ():
            for owner, name, value in group():
                stack.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, value)
        yield
