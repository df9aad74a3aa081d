"""Ways to choose the range of an activation, besides the histogram that ExecuTorch uses."""

import dataclasses
from typing import Any

import torch
from torchao.quantization.pt2e import MinMaxObserver

from toolchain.fx.quantization.observers import LEAST_STEP
from toolchain.spec.quantization import Ranges

_MOST_VALUES = 2**16
_PERCENTILE = 99.99
_SHARES_OF_THE_RANGE = torch.linspace(1, 0.25, 16)


class _Sampling(MinMaxObserver):
    """Keeps a sample of the values, whose size is bounded however many it sees."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._kept: list[torch.Tensor] = []
        self._one_in = 1
        self._chance = torch.Generator().manual_seed(0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self._kept.append(self._some(x.detach().flatten().float(), self._one_in))
        while sum(map(len, self._kept)) > _MOST_VALUES:
            self._kept, self._one_in = [self._some(torch.cat(self._kept), 2)], self._one_in * 2
        return super().forward(x)

    def calculate_qparams(self) -> Any:
        if self._kept and len(values := torch.cat(self._kept)):
            self.min_val, self.max_val = self.narrowed(values)
            self._kept = []
        return super().calculate_qparams()

    def narrowed(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        raise NotImplementedError

    def _some(self, values: torch.Tensor, one_in: int) -> torch.Tensor:
        """Picks at random, since a stride would meet the same channels again and again."""
        if one_in == 1:
            return values.clone()
        return values[torch.randint(len(values) or 1, (-(-len(values) // one_in),), generator=self._chance)]


class _Percentile(_Sampling):
    def narrowed(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return values.quantile(1 - _PERCENTILE / 100), values.quantile(_PERCENTILE / 100)


class _LeastError(_Sampling):
    def narrowed(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Weighs what clipping loses against the noise of rounding. The sample may lack the extremes."""
        low, high = self.min_val.clamp(max=0), self.max_val.clamp(min=0)
        lows, highs = low * _SHARES_OF_THE_RANGE, high * _SHARES_OF_THE_RANGE
        below = (lows[:, None] - values[values < lows[-1]]).relu().square().sum(1) * self._one_in + (lows - low) ** 2
        above = (values[values > highs[-1]] - highs[:, None]).relu().square().sum(1) * self._one_in + (
            high - highs
        ) ** 2
        is_symmetric = self.qscheme == torch.per_tensor_symmetric
        widths = 2 * torch.maximum(-lows[:, None], highs) if is_symmetric else highs - lows[:, None]
        rounding = (widths / (self.quant_max - self.quant_min)) ** 2 / 12 * values.count_nonzero() * self._one_in
        row, column = divmod(int((below[:, None] + above + rounding).argmin()), len(highs))
        return lows[row], highs[column]


_OBSERVERS = {"min-max": MinMaxObserver, "percentile": _Percentile, "least-error": _LeastError}


def with_ranges(config: Any, ranges: Ranges | None) -> Any:
    """Gives one of ExecuTorch's quantization configurations another observer for its activations."""
    if ranges is None or ranges == "histogram":
        return config
    observer = _OBSERVERS[ranges].with_args(eps=LEAST_STEP)
    spec = dataclasses.replace(config.input_activation, observer_or_fake_quant_ctr=observer)
    return dataclasses.replace(config, input_activation=spec, output_activation=spec)
