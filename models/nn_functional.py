"""Functions of torch.nn.functional that have no operator model of their own. Each says where it really runs."""

import torch
from torch import rand, randn
from torch.nn import functional

from toolchain import Case, Expect, ExpectedFailure

IMAGE = (1, 6, 16, 16)
INDEXING = "add arange unsqueeze_copy"


def placed(delegates, cpu_ops=""):
    return Expect(delegates=delegates, cpu_ops=cpu_ops.split())


DELEGATED = placed(1)


def case(function, inputs, fp=DELEGATED, int8=DELEGATED):
    return Case(function, inputs, targets="tosa-fp tosa-int", on={"tosa-fp": fp, "tosa-int": int8})


# Only the check that the classes are in range is delegated; the encoding itself compares int64 tensors.
ONE_HOT = placed(1, "_assert_async _to_dim_order_copy eq ge lt unsqueeze_copy")
WRITES_ZEROS = ExpectedFailure(
    "ExecuTorch samples only one image of 3 or 4 channels; for any other, its grid_sampler.glsl writes zeros",
    blame="compiler",
)

# Where an int8 case has no delegate, the quantizer does not know the function, and what it decomposes into stays float.
CASES = {
    "normalize": case(functional.normalize, lambda: rand(IMAGE)),
    "grid_sample": case(
        functional.grid_sample,
        lambda: (rand(1, 1, 4, 4), rand(1, 5, 5, 2)),
        fp=placed(0, "grid_sampler_2d"),
        int8=placed(0, "grid_sampler_2d"),
    ),
    "grid_sample_4_channels": Case(
        functional.grid_sample, lambda: (rand(1, 4, 4, 4), rand(1, 5, 5, 2)), targets="vgf-fp", delegates=1, cpu_ops=[]
    ),
    "grid_sample_1_channel": Case(
        functional.grid_sample, lambda: (rand(1, 1, 4, 4), rand(1, 5, 5, 2)), targets="vgf-fp", fails=WRITES_ZEROS
    ),
    "one_hot": case(functional.one_hot, lambda: (torch.randint(0, 5, (2, 2, 5, 5)), 5), fp=ONE_HOT, int8=ONE_HOT),
    "softplus": case(functional.softplus, lambda: rand(IMAGE)),
    "cosine_similarity": case(functional.cosine_similarity, lambda: (rand(IMAGE), rand(IMAGE))),
    "unfold": case(
        functional.unfold,
        lambda: (randn(1, 3, 10, 12), (4, 5)),
        fp=placed(2, f"{INDEXING} index"),
        int8=placed(0, f"{INDEXING} index _clone_dim_order constant_pad_nd permute_copy view_copy"),
    ),
    "elu": case(functional.elu, lambda: rand(IMAGE)),
    "fold": case(
        functional.fold,
        lambda: (randn(1, 12, 12), (4, 5), (2, 2)),
        fp=placed(2, f"{INDEXING} index_put"),
        int8=placed(0, f"{INDEXING} index_put constant_pad_nd full permute_copy view_copy"),
    ),
    "affine_grid": case(
        functional.affine_grid,
        lambda: (rand(1, 2, 3), (1, 2, 10, 10)),
        int8=placed(
            0, f"{INDEXING} _to_dim_order_copy constant_pad_nd full lt mul permute_copy sub sum view_copy where"
        ),
    ),
    "max_pool1d": case(functional.max_pool1d, lambda: (randn(20, 16, 50), 4)),
    "threshold": case(functional.threshold, lambda: (rand(IMAGE), 0.5, 0.1)),
}
