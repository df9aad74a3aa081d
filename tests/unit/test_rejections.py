"""The reasons that Arm's partitioner gives for leaving a node on the CPU."""

import itertools

import torch
from executorch.exir.backend.utils import WhyNoPartitionReporter

from toolchain.internals.lowering import rejections


def test_a_reason_reads_the_same_in_whatever_order_its_dtypes_come():

    for order in itertools.permutations(("torch.int8", "torch.bool", "torch.int32")):
        with rejections() as reasons:
            reason = f"Not torch.int64, torch.bool. Supported output types: {', '.join(order)}"
            WhyNoPartitionReporter().report_reject(torch.fx.Graph().placeholder("x"), reason)
        assert reasons["x"].endswith("int64, torch.bool. Supported output types: torch.bool, torch.int32, torch.int8")
