"""Programs that take and give integers, so that no quantize operator runs on the CPU."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from toolchain.spec.facts import Grid, Ports

_DTYPES = (torch.int8, torch.uint8, torch.int16, torch.int32)


def quantize_inputs(samples: Iterable[list[Any]], ports: Ports) -> Iterator[list[Any]]:
    """As the firmware would, and exactly as the operator that was taken out."""
    for sample in samples:
        yield [_quantize(value, ports.inputs[at]) if at in ports.inputs else value for at, value in enumerate(sample)]


def dequantize_outputs(outputs: list[Any], ports: Ports) -> list[Any]:
    grids = map(ports.outputs.get, range(len(outputs)))
    return [
        (value.float() - grid.zero_point) * grid.scale if grid else value
        for value, grid in zip(outputs, grids, strict=True)
    ]


def _quantize(value: torch.Tensor, grid: Grid) -> torch.Tensor:
    dtype = next(one for one in _DTYPES if torch.iinfo(one).min <= grid.low and grid.high <= torch.iinfo(one).max)
    return torch.clamp(torch.round(value * (1.0 / grid.scale)) + grid.zero_point, grid.low, grid.high).to(dtype)
