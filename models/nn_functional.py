"""Functions of torch.nn.functional that have no operator model of their own. Each says where it really runs."""

import torch
from torch import rand, randn
from torch.nn import functional

from toolchain import Case, Expect

IMAGE = (1, 6, 16, 16)
TOSA = ("tosa-fp", "tosa-int")


def delegated(function, inputs, **expect):
    return Case(function, inputs, targets=TOSA, delegates=1, cpu_ops=[], **expect)


CASES = {
    "normalize": delegated(functional.normalize, lambda: rand(IMAGE)),
    "grid_sample": delegated(functional.grid_sample, lambda: (rand(1, 1, 4, 4), rand(1, 5, 5, 2))),
    "one_hot": delegated(functional.one_hot, lambda: (torch.randint(0, 5, (2, 2, 5, 5)), 5)),
    "softplus": delegated(functional.softplus, lambda: rand(IMAGE)),
    "cosine_similarity": delegated(functional.cosine_similarity, lambda: (rand(IMAGE), rand(IMAGE))),
    "unfold": delegated(functional.unfold, lambda: (randn(1, 3, 10, 12), (4, 5))),
    "elu": delegated(functional.elu, lambda: rand(IMAGE)),
    "fold": delegated(functional.fold, lambda: (randn(1, 12, 12), (4, 5), (2, 2))),
    "affine_grid": delegated(functional.affine_grid, lambda: (rand(1, 2, 3), (1, 2, 10, 10))),
    "max_pool1d": delegated(functional.max_pool1d, lambda: (randn(20, 16, 50), 4)),
    "threshold": delegated(functional.threshold, lambda: (rand(IMAGE), 0.5, 0.1)),
}
