"""One index along one axis, as a view (`select`) and as a copy (`select_copy`)."""

import torch
from _targets import FLOAT, INT8
from torch import ones, rand, randn, zeros

from toolchain import Case

# Each is a tensor, an axis and an index.
ARGUMENTS = {
    "rank3_last_axis": lambda: (zeros(5, 3, 20), -1, 0),
    "rank3_last_index": lambda: (rand(5, 3, 20), 0, -1),
    "rank3_index_4": lambda: (zeros(5, 3, 20), 0, 4),
    "rank3_index_2": lambda: (ones(10, 10, 10), 0, 2),
    "rank4_index_2": lambda: (rand(5, 3, 20, 2), 0, 2),
    "rank2_index_0": lambda: (rand(10, 10) - 0.5, 0, 0),
    "rank1_positive": lambda: (randn(10) + 10, 0, 1),
    "rank1_negative": lambda: (randn(10) - 10, 0, 2),
    "rank1_ramp": lambda: (torch.arange(-16, 16, 0.2), 0, 1),
    "rank5_index_1": lambda: (rand(6, 1, 64, 4, 96), 0, 1),
}


def select(function, arguments, targets=FLOAT + INT8):
    return Case(function, arguments, targets=targets, aten_ops=[f"{function.__name__}.int"], delegates=1, cpu_ops=[])


CASES = {name: select(torch.select, arguments) for name, arguments in ARGUMENTS.items()}
CASES |= {f"{name}_copy": select(torch.select_copy, arguments) for name, arguments in ARGUMENTS.items()}
CASES["large_after_squeeze"] = select(torch.select, lambda: (rand(3, 64, 3, 49, 32), 0, 0), "u55")
