"""Graph rewrites that leave the float result as it is and spare ExecuTorch a form that it mishandles.

A rewrite looks at one node, changes the graph around it if it applies, and says whether it did.
"""

from collections.abc import Callable

from torch.fx import GraphModule, Node

from toolchain.spec.stage_reports import AppliedRewrite
from toolchain.stages.common import graphs
from toolchain.stages.rewrites import activations, attention, pooling

Rewrite = Callable[[Node], bool]

BEFORE_QUANTIZATION: tuple[Rewrite, ...] = (
    attention.unfused_encoder_layer,
    pooling.pool_1d_as_2d,
    pooling.global_pool_as_mean,
    pooling.adaptive_pool_with_batch,
    pooling.single_window_stride,
)
AFTER_QUANTIZATION: tuple[Rewrite, ...] = (activations.kept_activation,)


def apply(rewrites: tuple[Rewrite, ...], module: GraphModule) -> tuple[AppliedRewrite, ...]:
    applied = []
    for rewrite in rewrites:
        for name, node in list(graphs.all_nodes(module)):
            origin = graphs.origin(node) or name
            if node.op == "call_function" and rewrite(node):
                applied.append(AppliedRewrite(rewrite.__name__, origin))
    for submodule in module.modules() if applied else ():
        if isinstance(submodule, GraphModule):
            submodule.recompile()
    return tuple(applied)
