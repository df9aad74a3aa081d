"""1/x. Quantized, it is a table of 256 entries."""

import torch
from _targets import FLOAT, INT8
from torch import ones, rand, randn

from toolchain import Case

RANK4 = (1, 10, 25, 20)
NEAR_ZERO = {"quantization": "eight bits cannot resolve 1/x for inputs within a step of zero"}


def reciprocal(values, targets=FLOAT + INT8, **expect):
    return Case(torch.reciprocal, values, targets=targets, aten_ops=["reciprocal"], delegates=1, cpu_ops=[], **expect)


CASES = {
    "rank1_ones": reciprocal(lambda: ones(5)),
    "rank1_rand": reciprocal(lambda: 5 * rand(5)),
    "rank1_negative_ones": reciprocal(lambda: -ones(5)),
    "rank4_ones": reciprocal(lambda: ones(RANK4)),
    "rank4_negative_ones": reciprocal(lambda: -ones(RANK4)),
    "rank4_ones_reciprocal_negative": reciprocal(lambda: ones(RANK4)),
    "rank4_large_rand": reciprocal(lambda: 200 * rand(RANK4), waive=NEAR_ZERO),
    "rank4_negative_large_rand": reciprocal(lambda: -200 * rand(RANK4), waive=NEAR_ZERO),
    "rank4_large_randn": reciprocal(lambda: 200 * randn(RANK4) + 1, waive=NEAR_ZERO),
    "rank2_fp16": reciprocal(lambda: rand(3, 4, dtype=torch.float16), FLOAT),
    "rank2_bf16": reciprocal(lambda: rand(3, 4, dtype=torch.bfloat16), "tosa-fp"),
}
