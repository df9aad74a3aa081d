"""Graph rewrites that leave the float result as it is and spare ExecuTorch a form that it mishandles.

A rewrite looks at one node, changes the graph around it if it applies, and says whether it did.
"""

from collections.abc import Callable

from torch.fx import Node

from toolchain.stages.rewrites.pooling import global_pool_as_mean

REWRITES: tuple[Callable[[Node], bool], ...] = (global_pool_as_mean,)
