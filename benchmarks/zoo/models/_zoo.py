"""What the zoo's networks share: their data, and the making of a case."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from toolchain import Case

CALIBRATION_SAMPLES, HELD_OUT_SAMPLES = 16, 3
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def photographs(size: int) -> Callable[[], torch.Tensor]:
    """Random crops of the photographs that come with scikit-image."""

    def crop() -> torch.Tensor:
        from skimage import data

        image = torch.tensor(getattr(data, _PHOTOGRAPHS[int(torch.randint(len(_PHOTOGRAPHS), ()))])()).permute(2, 0, 1)
        side = int(torch.randint(200, 300, ()))
        top, left = (int(torch.randint(length - side, ())) for length in image.shape[1:])
        part = image[None, :, top : top + side, left : left + side] / 255
        return ((nn.functional.interpolate(part, size, mode="area") - _MEAN) / _DEVIATION).contiguous()

    return crop


def noise(*shape: int) -> Callable[[], torch.Tensor]:
    return lambda: torch.randn(shape)


def tokens(length: int, lowest: int = 0, highest: int = 256) -> Callable[[], torch.Tensor]:
    return lambda: torch.randint(lowest, highest, (1, length), dtype=torch.int32)


def pretrained(make: Callable[[], nn.Module], sample: Callable[[], Any], **options: Any) -> Case:
    return Case(
        make,
        sample,
        calibration=lambda: [sample() for _ in range(CALIBRATION_SAMPLES)],
        held_out=lambda: [sample() for _ in range(HELD_OUT_SAMPLES)],
        **options,
    )


def untrained(make: Callable[[], nn.Module], sample: Callable[[], Any]) -> Case:
    """Random weights say nothing about accuracy, so that is waived, and one sample checks the lowering."""

    def with_statistics() -> nn.Module:
        network = make().eval()
        # Without statistics of its own, a deep network's values die out, and any program would give its zeros.
        norms = [norm for norm in network.modules() if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d)]
        if norms:
            for norm in norms:
                norm.train().momentum = None
            with torch.no_grad():
                network(torch.cat([sample() for _ in range(4)]))
        return network

    return Case(with_statistics, sample, waive={"quantization": "its weights are random"})
