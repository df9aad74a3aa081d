"""Each rewrite by itself: it applies to its form and to no other, and the float result stays as it was."""

import pytest
import torch
from support.rules import apply, of_phase
from torch import nn
from torch.nn import functional

from toolchain.frontends.source import Function
from toolchain.fx import graphs
from toolchain.fx.rewrites import (
    activations,
    attention,
    constants,
    layers,
    norms,
    npu_limits,
    pixels,
    pooling,
    selection,
)


class Masked(nn.Module):
    def __init__(self, **masks):
        super().__init__()
        self.layer, self.masks = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), masks

    def forward(self, x):
        return self.layer(x, **self.masks)


class WithConstants(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.randn(4, 4))
        self.register_buffer("state", torch.ones(4))

    def forward(self, x):
        return self.function(self, x)


def padded_pool(pad, *sizes, value=-torch.inf, **options):
    pool = functional.max_pool1d if len(pad) == 2 else functional.max_pool2d
    return Function(lambda x: pool(functional.pad(x, pad, value=value), *sizes, **options))


def attend(**options):
    return Function(lambda x: functional.scaled_dot_product_attention(x, x, x, **options))


def count_calls(module, x):
    return x * module.state.add_(1).exp()


def fill_from_the_input(module, x):
    y = module.weight.exp()
    y[0] = x[0]
    return y.sin()


CAUSAL = torch.ones(3, 3, dtype=torch.bool).triu(1)
ORDER = torch.tensor([2, 0, 0])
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
    (pooling.pad_inside_max_pool, padded_pool((0, 1, 0, 1), 3, 2), (1, 2, 8, 8)),
    (pooling.pad_inside_max_pool, padded_pool((1, 1, 1, 1), 3, 1, value=torch.finfo().min), (2, 2, 5, 6)),
    (pooling.pad_inside_max_pool, padded_pool((0, 1, 2, 0), 3, 1), (1, 2, 5, 6)),
    (pooling.pad_inside_max_pool, padded_pool((1, 0, 0, 1), 4, 2, 1, ceil_mode=True), (1, 2, 7, 6)),
    (activations.relu6_as_hardtanh, Function(lambda x: functional.relu6(9 * x)), (5,)),
    (layers.padding_by_name, nn.Conv2d(2, 4, (4, 3), padding="same", dilation=(3, 1), groups=2), (1, 2, 9, 5)),
    (layers.padding_by_name, nn.Conv3d(2, 3, 3, padding="same"), (1, 2, 4, 4, 4)),
    (layers.padding_by_name, nn.Conv3d(2, 3, 2, stride=2, padding="valid"), (1, 2, 4, 4, 4)),
    (norms.batch_norm_without_statistics, nn.BatchNorm2d(3, track_running_stats=False), (1, 3, 4, 5)),
    (norms.batch_norm_without_statistics, nn.BatchNorm1d(3, affine=False, track_running_stats=False), (6, 3)),
    (constants.constant_subgraph, WithConstants(lambda module, x: x @ module.weight.t().softmax(0)), (2, 4)),
    (constants.constant_subgraph, Function(lambda x: x * torch.ones_like(x).triu_(1)), (4, 4)),
    (constants.constant_attention_mask, attend(is_causal=True, scale=0.3), (1, 2, 3, 4)),
    (constants.constant_attention_mask, attend(attn_mask=~CAUSAL), (1, 2, 3, 4)),
    (npu_limits.average_pool_with_batch, nn.AvgPool2d(2), (3, 2, 4, 6)),
    (npu_limits.flip_as_height, Function(lambda x: x.flip(-1, 0)), (2, 3, 4)),
    (npu_limits.wide_max_pool, nn.MaxPool2d(4), (1, 2, 13, 9)),
    (npu_limits.wide_max_pool, nn.MaxPool2d((1, 19), (1, 12)), (1, 2, 2, 70)),
    (npu_limits.wide_stride, nn.AvgPool2d(5, 4, 2), (1, 2, 20, 17)),
    (npu_limits.wide_stride, nn.AvgPool2d((3, 5), (2, 5), 1, count_include_pad=False), (2, 11, 23)),
    (npu_limits.wide_stride, nn.MaxPool2d(3, 7, 1), (2, 2, 15, 20)),
    (npu_limits.transposed_convolution_stride, nn.ConvTranspose2d(4, 2, 5, 3, 1), (1, 4, 3, 4)),
    (
        npu_limits.transposed_convolution_stride,
        nn.ConvTranspose2d(4, 6, (2, 3), (4, 1), (2, 0), (3, 0), 2),
        (2, 4, 3, 4),
    ),
    (npu_limits.transposed_convolution_stride, nn.ConvTranspose2d(2, 2, 3, 2, dilation=2, bias=False), (1, 2, 3, 3)),
    (selection.constant_mask_as_product, Function(lambda x: x.masked_fill(CAUSAL, -torch.inf)), (2, 3, 3)),
    (selection.constant_mask_as_product, Function(lambda x: x.triu(-1)), (2, 3, 4)),
    (selection.constant_indices_as_slices, Function(lambda x: x[:, [2, 3, 0, -1]]), (2, 5, 3)),
    (selection.constant_indices_as_slices, Function(lambda x: x.index_select(-1, ORDER)), (2, 3)),
    (selection.nearest_as_copies, nn.Upsample(scale_factor=3), (2, 3, 4, 5)),
    (selection.nearest_as_copies, nn.Upsample((4, 10)), (1, 3, 4, 5)),
]
LEAVES = [
    (nn.AdaptiveAvgPool2d(1), (1, 3, 5, 6)),
    (nn.AvgPool2d(4), (1, 2, 8, 8)),
    (nn.AvgPool2d(5, padding=2), (1, 2, 4, 4)),
    (Function(lambda x: functional.avg_pool2d(x, 3)), (1, 2, 3, 3)),
    (nn.Conv2d(2, 2, 3, padding="same"), (1, 2, 4, 4)),
    (nn.BatchNorm2d(2), (1, 2, 4, 4)),
    (padded_pool((1, 1, 1, 1), 3, value=0.0), (1, 2, 4, 4)),
    (padded_pool((3, 0, 0, 0), 2), (1, 2, 4, 4)),
    (WithConstants(lambda module, x: x[:, 1:] * module.weight.t()[0, 1:]), (2, 4)),
    (Function(lambda x: x + (torch.rand(4) < 2)), (4,)),
]


def rewritten(chosen, model, shape, dtype=torch.float32):
    x = torch.randn(shape) if dtype.is_floating_point else torch.randint(256, shape, dtype=dtype)
    module = graphs.runnable(torch.export.export(model.eval().requires_grad_(False), (x,), strict=True))
    applied = apply(chosen, module)
    torch.testing.assert_close(module(x), model(x))
    return [one.name for one in applied], graphs.operators(module)


@pytest.mark.parametrize(("rewrite", "model", "shape"), APPLIES, ids=lambda value: getattr(value, "name", None))
def test_a_rewrite_applies_and_is_exact(rewrite, model, shape):
    torch.manual_seed(0)
    applied, operators = rewritten((rewrite,), model, shape)
    assert applied == [rewrite.name]
    assert not [name for name in operators if "._" in name or "1d" in name]


@pytest.mark.parametrize(("model", "shape"), LEAVES)
def test_other_forms_are_left_alone(model, shape):
    assert rewritten(of_phase("exported"), model, shape)[0] == []


def test_a_constant_that_is_filled_from_the_input_is_not_folded():
    assert rewritten((constants.constant_subgraph,), WithConstants(fill_from_the_input), (2, 4))[0] == []


def test_what_is_computed_from_a_buffer_that_changes_is_not_folded():
    module = graphs.runnable(torch.export.export(WithConstants(count_calls), (torch.ones(4),), strict=True))
    assert apply(of_phase("exported"), module) == ()


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (nn.MaxPool2d(3), (2, 2, 9, 9)),
        (nn.ConvTranspose2d(2, 2, 4, 2, 1), (1, 2, 3, 3)),
        (Function(lambda x: x.flip(2)), (1, 2, 3, 3)),
        (nn.Upsample(scale_factor=2), (1, 2, 3, 3)),
        (Function(lambda x: x.masked_fill(x > 0, 1.0)[x.argmax(0)]), (3, 3)),
    ],
)
def test_what_a_u55_has_is_left_alone(model, shape):
    assert rewritten(of_phase("for-npu"), model, shape)[0] == []


def test_a_frame_of_bytes_is_cast_first_and_normalized_by_one_convolution():
    mean, spread = torch.rand(2, 3, 1, 1) + 0.5
    model = Function(lambda frame: (frame.permute(2, 0, 1)[None].float() / 255 - mean) / spread)
    applied, operators = rewritten((pixels.bytes_cast_first, pixels.pixel_normalization), model, (4, 5, 3), torch.uint8)
    assert applied == ["bytes_cast_first", "pixel_normalization"]
    assert "aten.conv2d.default" in operators and not {"aten.div.Tensor", "aten.sub.Tensor"} & set(operators)
