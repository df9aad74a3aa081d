"""Division of two tensors. Quantized, it becomes a table for the reciprocal and a multiplication."""

import torch
from _targets import FLOAT, INT8
from torch import ones, rand, randn

from toolchain import Case

RANK4 = (5, 10, 25, 20)


def div(operands, **expect):
    return Case(torch.div, operands, targets=FLOAT + INT8, aten_ops=["div.Tensor"], delegates=1, cpu_ops=[], **expect)


CASES = {
    "rank1_ones": div(lambda: (ones(5), ones(5))),
    "rank1_negative_ones": div(lambda: (-ones(5), -ones(5))),
    "rank1_rand": div(lambda: (5 * rand(5), 5 * rand(5))),
    "rank4_ones": div(lambda: (ones(RANK4), ones(RANK4))),
    "rank4_negative_ones": div(lambda: (-ones(RANK4), ones(RANK4))),
    "rank4_ones_div_negative": div(lambda: (ones(RANK4), -ones(RANK4))),
    "rank4_large_rand": div(lambda: (200 * rand(RANK4), rand(RANK4) + 0.1)),
    "rank4_negative_large_rand": div(lambda: (-200 * rand(RANK4), rand(RANK4) + 0.1)),
    "rank4_large_randn": div(lambda: (200 * randn(RANK4) + 1, rand(RANK4) + 1)),
    "rank4_randn_multiple_broadcasts": div(lambda: (randn(1, 4, 4, 1), randn(1, 1, 4, 4))),
}
