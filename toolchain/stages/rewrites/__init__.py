"""Graph rewrites that leave the float result as it is and spare ExecuTorch a form that it mishandles.

A rewrite looks at one node, changes the graph around it if it applies, and says whether it did.
"""

from collections.abc import Callable

from torch.fx import GraphModule, Node

from toolchain.internals.fx import is_erased
from toolchain.spec.params import Quantize
from toolchain.spec.stage_reports import AppliedRewrite
from toolchain.stages.common import graphs
from toolchain.stages.rewrites import (
    activations,
    assignments,
    attention,
    concatenation,
    constants,
    layers,
    pixels,
    pooling,
    scales,
    selection,
    u55,
)

Rewrite = Callable[[Node], bool]

BEFORE_QUANTIZATION: tuple[Rewrite, ...] = (
    attention.unfused_encoder_layer,
    assignments.assignment_as_concatenation,
    assignments.read_before_assignment,
    constants.constant_subgraph,
    constants.constant_attention_mask,
    activations.relu6_as_hardtanh,
    layers.padding_by_name,
    layers.batch_norm_without_statistics,
    pixels.bytes_cast_first,
    pixels.pixel_normalization,
    pooling.pad_inside_max_pool,
    pooling.pool_1d_as_2d,
    pooling.global_pool_as_mean,
    pooling.adaptive_pool_with_batch,
    pooling.single_window_stride,
)
FOR_A_U55: tuple[Rewrite, ...] = (
    u55.average_pool_with_batch,
    u55.flip_as_height,
    u55.wide_max_pool,
    u55.wide_stride,
    u55.transposed_convolution_stride,
    selection.constant_mask_as_product,
    selection.constant_indices_as_slices,
    selection.nearest_as_copies,
)
"""These run in `quantize`, before the quantizer, since `rewrite` is shared by all targets."""
AFTER_QUANTIZATION: tuple[Rewrite, ...] = (
    activations.kept_activation,
    concatenation.named_axis_of_cat,
    scales.rescaled_negation,
    scales.bytes_as_levels,
    scales.quantized_bias,
)


def for_the_npu(params: Quantize) -> tuple[Rewrite, ...]:
    if not params.u55_rewrites:
        return ()
    has_16_bits = any(rule.scheme and rule.scheme.precision == "16a8w" for rule in params.rules)
    return (*FOR_A_U55, u55.transposed_convolution_in_16_bits) if has_16_bits else FOR_A_U55


def apply(rewrites: tuple[Rewrite, ...], module: GraphModule) -> tuple[AppliedRewrite, ...]:
    applied = []
    for rewrite in rewrites:
        for name, node in list(graphs.all_nodes(module)):
            origin = graphs.origin(node) or name
            # A rewrite may have erased the nodes around its own.
            if node.op == "call_function" and not is_erased(node) and rewrite(node):
                applied.append(AppliedRewrite(rewrite.__name__, origin))
    for submodule in module.modules() if applied else ():
        if isinstance(submodule, GraphModule):
            submodule.recompile()
    return tuple(applied)
