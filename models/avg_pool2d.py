"""Average pooling: windows that do not divide the input, padding, ceil_mode and divisors, and what a U55 refuses."""

import torch
from _targets import A16W8, FLOAT, INT8
from torch import nn

from toolchain import Case

EVERY = (*FLOAT, *INT8, *A16W8)
WIDE, LARGE, EVEN, THIRDS, TINY = (1, 16, 50, 32), (1, 16, 112, 112), (1, 16, 56, 56), (1, 16, 54, 54), (1, 1, 14, 14)
CEIL = {"ceil_mode": True}
VALID_ONLY = {"count_include_pad": False}


def pool(shape, kernel, stride, padding, *, fill=torch.rand, dtype=torch.float32, targets=EVERY, **options):
    return Case(
        nn.AvgPool2d(kernel, stride, padding, **options),
        lambda: fill(shape, dtype=dtype),
        targets=targets,
        aten_ops=["avg_pool2d"],
        delegates=1,
        cpu_ops=[],
    )


def global_pool(*shape):
    return Case(
        nn.AdaptiveAvgPool2d((1, 1)),
        lambda: torch.rand(shape),
        targets=EVERY,
        aten_ops=["adaptive_avg_pool2d"],
        delegates=1,
        cpu_ops=[],
    )


def refused_by_u55(shape, kernel, stride, padding, **options):
    model = nn.AvgPool2d(kernel, stride, padding, **options)
    left_out = "wide_stride average_pool_with_batch"  # They would keep the pool on the NPU.
    return Case(
        model, lambda: torch.rand(shape), targets="u55", without_rules=left_out, delegates=0, cpu_ops=["avg_pool2d"]
    )


CASES = {
    "zeros": pool(WIDE, 4, 2, 0, fill=torch.zeros),
    "ones": pool(WIDE, 4, 2, 0, fill=torch.ones),
    "rand": pool(WIDE, 4, 2, 0, divisor_override=16),
    "randn": pool(WIDE, 4, 2, 0, fill=torch.randn, divisor_override=16),
    "kernel_3x3_stride_1_pad_1": pool(WIDE, 3, 1, 1),
    "kernel_3x2_stride_1x2_pad_1x0": pool(WIDE, (3, 2), (1, 2), (1, 0)),
    "kernel_4x6_stride_1x2_pad_2x3": pool(WIDE, (4, 6), (1, 2), (2, 3)),
    "non_divisible_window_adjust_padding": pool(LARGE, 3, 2, 1, **VALID_ONLY),
    "non_divisible_window_adjust_padding_height": pool(EVEN, 3, (2, 1), 1),
    "non_divisible_window_adjust_padding_width": pool(EVEN, 3, (1, 2), 1, **VALID_ONLY),
    "non_divisible_window_ceil_mode": pool(LARGE, 3, 2, 1, **CEIL),
    "non_divisible_window_height_ceil_mode": pool(TINY, 3, (2, 1), 1, **CEIL, **VALID_ONLY),
    "non_divisible_window_width_ceil_mode": pool(TINY, 3, (1, 2), 1, **CEIL),
    "divisor_override": pool(TINY, 3, 2, 1, divisor_override=2, **VALID_ONLY),
    "divisor_override_count_include_pad": pool(TINY, 3, 2, 1, divisor_override=2),
    "divisor_override_ceil_mode": pool(TINY, 3, 2, 1, divisor_override=2, **CEIL, **VALID_ONLY),
    "divisor_override_ceil_mode_count_include_pad": pool(TINY, 3, 2, 1, divisor_override=2, **CEIL),
    "non_divisible_no_padding": pool(EVEN, 3, 2, 0),
    "non_divisible_window_adjust_padding+input": pool(THIRDS, 3, 3, 1, **VALID_ONLY),
    "non_divisible_window_height_adjust_padding+input": pool(THIRDS, 3, (3, 1), 1),
    "non_divisible_window_width_adjust_padding+input": pool(THIRDS, 3, (1, 3), 1, **VALID_ONLY),
    "becomes_mean_rank3": global_pool(2, 8, 8),
    "becomes_mean_rank4": global_pool(2, 2, 8, 8),
    "becomes_mean_rank5": global_pool(2, 2, 2, 8, 8),
    "rand_fp16": pool(WIDE, 4, 2, 0, dtype=torch.float16, targets=FLOAT),
    "kernel_3x3_stride_1_pad_1_fp16": pool((1, 4, 12, 12), 3, 1, 1, dtype=torch.float16, targets=FLOAT),
    "rand_bf16": pool(WIDE, 4, 2, 0, dtype=torch.bfloat16, targets="tosa-fp"),
    "kernel_3x3_stride_1_pad_1_bf16": pool((1, 4, 12, 12), 3, 1, 1, dtype=torch.bfloat16, targets="tosa-fp"),
    "reject_batch_of_2": refused_by_u55((2, 5, 5, 5), 1, 1, 0),
    "reject_padded_kernel_2x9": refused_by_u55((1, 16, 5, 32), (2, 9), 1, 1, **VALID_ONLY),
    "reject_stride_4": refused_by_u55((1, 10, 10, 10), 1, 4, 0, **VALID_ONLY),
    "reject_kernel_1x257": refused_by_u55((1, 16, 5, 300), (1, 257), 1, 0, **VALID_ONLY),
    "reject_kernel_800x90": refused_by_u55((1, 16, 850, 100), (800, 90), 1, 0, **VALID_ONLY),
}
