"""An average of integers often lies halfway between two. Torch then takes the even one, and TOSA does not.

TOSA rounds away from the pool's zero point. ExecuTorch 1.6.0 quantizes that number once more as if it were a value, so
in the model's own units the ties move away from the number itself.
"""

import contextlib
from collections.abc import Iterator

import torch
from torch.fx import GraphModule

from toolchain.fx.graphs import grid_of

_AVERAGES = (torch.ops.aten.avg_pool2d.default, torch.ops.aten.adaptive_avg_pool2d.default)
_QUANTIZE = torch.ops.quantized_decomposed.quantize_per_tensor.default
# In steps. It is above float's error in 8 bits, and below the distance from a half of any other mean of 5,000 values.
_NUDGE = 1e-4


@contextlib.contextmanager
def rounding_ties_as_tosa(module: GraphModule) -> Iterator[None]:
    """Meanwhile the quantized graph's average pools round as the lowered ones will. The graph is then as it was."""
    nudges = []
    for pool in [node for node in module.graph.nodes if node.target in _AVERAGES]:
        grid = grid_of(pool.args[0])
        for user in list(pool.users):
            if grid and user.target == _QUANTIZE and user.args[1] == grid.scale:
                with module.graph.inserting_before(user):
                    nudges.append(module.graph.call_function(_away_from, (pool, grid.zero_point, _NUDGE * grid.scale)))
                user.replace_input_with(pool, nudges[-1])
    if nudges:
        module.recompile()
    yield
    for nudge in nudges:
        nudge.replace_all_uses_with(nudge.args[0])
        module.graph.erase_node(nudge)
    if nudges:
        module.recompile()


def _away_from(values: torch.Tensor, centre: int, distance: float) -> torch.Tensor:
    return values + (values - centre).sign() * distance
