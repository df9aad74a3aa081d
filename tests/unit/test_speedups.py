"""The patches that compute a value of their own give the original's."""

import sys

import pytest
import torch
from support.space import call
from torchao.quantization.pt2e import HistogramObserver

from toolchain.internals.speedups import applying, calibration

DRAWS = {
    "normal": lambda count: torch.randn(count),
    "long tail": lambda count: torch.randn(count).exp() ** 2,
    "after a ReLU": lambda count: torch.randn(count).relu(),
    "outlier": lambda count: torch.cat([torch.rand(count), torch.tensor([-90.0])]),
    "few values": lambda count: torch.randint(-2, 3, (count,)).float(),
    "constant": lambda count: torch.full((count,), 0.3),
}
WITHOUT_INDUCTOR = """
import sys, torch
from toolchain.internals.speedups.imports import without_inductor

with without_inductor():
    from torch._inductor.fx_passes.post_grad import decompose_auto_functionalized
module = torch.fx.symbolic_trace(torch.nn.Linear(2, 2))
decompose_auto_functionalized(module.graph)
assert "torch._inductor.fx_passes.post_grad" not in sys.modules
with module.graph.inserting_before():
    module.graph.get_attr("bias")
decompose_auto_functionalized(module.graph)
assert "torch._inductor.fx_passes.post_grad" in sys.modules
"""


@pytest.mark.parametrize("count", [1, 5, 300, 200_000])
@pytest.mark.parametrize("draw", DRAWS)
def test_the_histogram_search_finds_torchaos_range(draw, count):
    torch.manual_seed(count)
    observer = HistogramObserver()
    for _ in range(2):
        observer(DRAWS[draw](count))
    with applying(calibration.patches):
        ours = observer._non_linear_param_search()
    assert ours == observer._non_linear_param_search()


def test_a_graph_that_needs_inductor_gets_it_though_it_was_left_out_on_import():
    call(sys.executable, "-c", WITHOUT_INDUCTOR)
