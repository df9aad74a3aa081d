"""The patches that compute a value of their own give the original's."""

import pytest
import torch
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
