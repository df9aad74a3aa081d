"""Each rewrite by itself: it applies to its form and to no other, and the float result stays as it was."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from toolchain.stages import rewrites
from toolchain.stages.common import graphs
from toolchain.stages.models.source import Function
from toolchain.stages.rewrites import attention, pooling


class Masked(nn.Module):
    def __init__(self, **masks):
        super().__init__()
        self.layer, self.masks = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), masks

    def forward(self, x):
        return self.layer(x, **self.masks)


CAUSAL = torch.ones(3, 3, dtype=torch.bool).triu(1)
PADDING = torch.tensor([[False, False, True], [False, False, False]])
APPLIES = [
    (attention.unfused_encoder_layer, nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 3, 8)),
    (attention.unfused_encoder_layer, nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", 1e-3, True, True), (1, 3, 8)),
    (attention.unfused_encoder_layer, Masked(src_mask=CAUSAL), (2, 3, 8)),
    (attention.unfused_encoder_layer, Masked(src_key_padding_mask=PADDING), (2, 3, 8)),
    (pooling.pool_1d_as_2d, nn.MaxPool1d(3), (2, 4, 10)),
    (pooling.pool_1d_as_2d, nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True), (4, 10)),
    (pooling.pool_1d_as_2d, nn.AvgPool1d(3, 2, 1, count_include_pad=False), (1, 4, 10)),
    (pooling.pool_1d_as_2d, nn.AdaptiveAvgPool1d(3), (1, 4, 10)),
    (pooling.global_pool_as_mean, nn.AdaptiveAvgPool2d(1), (2, 5, 6)),
    (pooling.global_pool_as_mean, nn.AdaptiveAvgPool2d(1), (2, 3, 5, 6)),
    (pooling.adaptive_pool_with_batch, nn.AdaptiveAvgPool2d((2, 3)), (2, 5, 6)),
    (pooling.adaptive_pool_with_batch, nn.AdaptiveAvgPool2d(2), (2, 3, 4, 4)),
    (pooling.single_window_stride, nn.AvgPool2d((25, 5)), (1, 2, 25, 5)),
    (pooling.single_window_stride, nn.AvgPool2d((4, 2)), (1, 2, 7, 8)),
    (pooling.single_window_stride, nn.AvgPool2d(6, padding=1), (1, 2, 4, 4)),
    (pooling.single_window_stride, nn.MaxPool2d(5), (1, 2, 6, 5)),
]
LEAVES = [
    (nn.AdaptiveAvgPool2d(1), (1, 3, 5, 6)),
    (nn.AvgPool2d(4), (1, 2, 8, 8)),
    (nn.AvgPool2d(5, padding=2), (1, 2, 4, 4)),
    (Function(lambda x: functional.avg_pool2d(x, 3)), (1, 2, 3, 3)),
]


def rewritten(chosen, model, shape):
    x = torch.randn(shape)
    module = graphs.runnable(torch.export.export(model.eval().requires_grad_(False), (x,), strict=True))
    applied = rewrites.apply(chosen, module)
    torch.testing.assert_close(module(x), model(x))
    return [one.name for one in applied], graphs.operators(module)


@pytest.mark.parametrize(("rewrite", "model", "shape"), APPLIES, ids=lambda value: getattr(value, "__name__", None))
def test_a_rewrite_applies_and_is_exact(rewrite, model, shape):
    torch.manual_seed(0)
    applied, operators = rewritten((rewrite,), model, shape)
    assert applied == [rewrite.__name__]
    assert not [name for name in operators if "._" in name or "1d" in name]


@pytest.mark.parametrize(("model", "shape"), LEAVES)
def test_other_forms_are_left_alone(model, shape):
    assert rewritten(rewrites.BEFORE_QUANTIZATION, model, shape)[0] == []
