"""ExecuTorch and torchao each import one function of Inductor's compiler, which takes half a second to load."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from torch.fx import Graph

from toolchain.internals.speedups import enabled

_POST_GRAD, _FREEZING = "torch._inductor.fx_passes.post_grad", "torch._inductor.fx_passes.freezing_patterns"


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(_real(self.__name__), name)


@contextlib.contextmanager
def without_inductor() -> Iterator[None]:
    """Those who import these functions meanwhile get ones that load Inductor when they need it."""
    functions = {
        _POST_GRAD: {"decompose_auto_functionalized": _decompose_if_needed},
        _FREEZING: {"freezing_passes": lambda *args: _real(_FREEZING).freezing_passes(*args)},
    }
    for name in functions if enabled() and not functions.keys() & sys.modules.keys() else ():
        vars(sys.modules.setdefault(name, _StandIn(name))).update(functions[name])
    try:
        yield
    finally:
        _remove_stand_ins()


def _remove_stand_ins() -> None:
    for name in (_POST_GRAD, _FREEZING):
        if type(sys.modules.get(name)) is _StandIn:
            del sys.modules[name]


def _real(name: str) -> ModuleType:
    _remove_stand_ins()
    return importlib.import_module(name)


def _decompose_if_needed(graph: Graph) -> None:
    """It changes only a graph that wraps an operator which writes to its input, or that has an unused attribute."""
    wrapped = (node for node in graph.nodes if "auto_functionalized" in getattr(node.target, "__name__", ""))
    unused = (node for node in graph.find_nodes(op="get_attr") if not node.users)
    if any(wrapped) or any(unused):
        _real(_POST_GRAD).decompose_auto_functionalized(graph)
    else:
        graph.lint()
