"""Passes generate Python source for hundreds of graphs that nobody calls. This generates it on first use."""

from collections.abc import Iterator
from typing import Any

from torch.fx import GraphModule
from torch.fx.graph import _PyTreeCodeGen

from toolchain.internals.speedups import Patch

_recompile = GraphModule.recompile
_GENERATED = ("_code", "_lineno_map", "_prologue_start")


def patches() -> Iterator[Patch]:
    yield GraphModule, "recompile", _recompile_on_demand


class _OnDemand:
    """Stands for one attribute that recompiling would set, and recompiles when somebody asks for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: GraphModule | None, owner: type) -> Any:
        if module is None:
            return self
        _recompile(module)
        return getattr(module, self._name)


def _recompile_on_demand(module: GraphModule) -> None:
    """Each module has a class of its own, so setting attributes of the class touches no other."""
    if isinstance(codegen := module.graph._codegen, _PyTreeCodeGen):
        module._in_spec, module._out_spec = codegen.pytree_info.in_spec, codegen.pytree_info.out_spec
    for name in (*_GENERATED, "forward"):
        vars(module).pop(name, None)
        setattr(type(module), name, _OnDemand(name))
