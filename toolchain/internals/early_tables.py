"""ExecuTorch 1.6.0 crashes on a quantized average pool that comes after tanh, sigmoid or the like, as in LeNet.

Until such an operator has become a table its result counts as float, and the pool is lowered before that.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from executorch.backends.arm._passes import ArmPassManager, InsertTableOpsPass, RewriteAdaptiveAvgPool2dPass
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node


@contextlib.contextmanager
def tables_before_average_pools(note: Callable[[Node], None]) -> Iterator[None]:
    """Changes only a graph that would crash, and tells `note` of the pools that needed it."""
    add_passes = ArmPassManager.add_passes

    def add_with_early_tables(manager: Any, passes: list[Any]) -> None:
        kinds = [type(graph_pass) for graph_pass in passes]
        if RewriteAdaptiveAvgPool2dPass in kinds and InsertTableOpsPass in kinds:
            first_pool_pass = kinds.index(RewriteAdaptiveAvgPool2dPass)
            early = _EarlyTables(passes[kinds.index(InsertTableOpsPass)].exported_program, note)
            passes = [*passes[:first_pool_pass], early, *passes[first_pool_pass:]]
        add_passes(manager, passes)

    with mock.patch.object(ArmPassManager, "add_passes", add_with_early_tables):
        yield


class _EarlyTables(InsertTableOpsPass):
    def __init__(self, program: Any, note: Callable[[Node], None]) -> None:
        super().__init__(program)
        self._note = note

    def call(self, graph_module: GraphModule) -> PassResult:
        found = list(filter(_is_quantized_pool_of_floats, graph_module.graph.nodes))
        for pool in found:
            self._note(pool)
        return super().call(graph_module) if found else PassResult(graph_module, False)


def _is_quantized_pool_of_floats(node: Node) -> bool:
    is_pool = "avg_pool2d" in getattr(node.target, "__name__", "")
    return bool(is_pool and node.meta.get("input_qparams") and node.args[0].meta["val"].is_floating_point())
