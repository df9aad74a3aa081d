"""The rules for other people's layers: each applies to seeded variants of its form, and keeps the float result."""

import random

import pytest
import torch
from support.rules import apply, of_phase
from torch import nn
from torch.nn import functional

from toolchain.frontends.source import Function
from toolchain.fx import elementwise, graphs


def trained(norm):
    for tensor in (*norm.parameters(), *(buffer for buffer in norm.buffers() if buffer.is_floating_point())):
        tensor.data.uniform_(0.5, 2)
    return norm


class Shared(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norms = nn.Conv1d(2, 4, 3), nn.ModuleList(trained(nn.BatchNorm1d(4)) for _ in range(2))

    def forward(self, x):
        return self.norms[0](self.conv(x)) + self.norms[1](self.conv(-x))


class Skipped(Shared):
    def forward(self, x):
        return self.norms[0](y := self.conv(x)) + y


def some(draw, count, *choices):
    return [draw.choice(choices) for _ in range(count)]


def wide_convolution(draw, groups=1):
    rank = draw.choice((1, 2))
    stride, kernel = [draw.choice((4, 5, 7)), *some(draw, rank - 1, 1, 2, 4)], some(draw, rank, 3, 4, 9)
    layer = (nn.Conv1d, nn.Conv2d)[rank - 1](
        2, 4, kernel, stride, some(draw, rank, 1, 2), some(draw, rank, 1, 2), groups
    )
    return layer, (draw.choice((1, 2)), 2, *some(draw, rank, 17, 20, 23))


def convolution_3d(draw):
    sizes = [some(draw, 3, *choices) for choices in ((1, 2, 3), (1, 2), (0, 1), (1, 2))]
    return nn.Conv3d(4, 4, *sizes, groups=draw.choice((1, 2, 4))), (*draw.choice(((), (1,), (2,))), 4, 6, 5, 7)


def pool_3d(draw):
    sizes, ceil_mode = (some(draw, 3, 2, 3), some(draw, 3, 1, 2), some(draw, 3, 0, 1)), draw.random() < 0.5
    pools = (
        nn.MaxPool3d(*sizes, ceil_mode=ceil_mode),
        nn.AvgPool3d(*sizes, ceil_mode, draw.random() < 0.5, draw.choice((None, 5))),
        nn.AdaptiveAvgPool3d(some(draw, 3, 1, 2, 3)),
    )
    return draw.choice(pools), (2, 2, 5, 6, 7)


def adaptive_max_pool(draw):
    rank = draw.randint(1, 3)
    kind = (nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d, nn.AdaptiveMaxPool3d)[rank - 1]
    return kind(some(draw, rank, 1, 2, 3, 9)), (1, 2, *some(draw, rank, 4, 6, 7))


def resize(draw, *modes):
    mode, rank = draw.choice(modes)
    options = draw.choice(({"size": some(draw, rank, 3, 7, 10)}, {"scale_factor": some(draw, rank, 0.7, 1.5, 2.5)}))
    corners = None if "nearest" in mode else draw.random() < 0.5
    return Function(lambda x: functional.interpolate(x, mode=mode, align_corners=corners, **options)), (
        2,
        2,
        *[4] * rank,
    )


def vector_norm(draw):
    given = draw.choice((0, 0.5, 6, -2, torch.inf, -torch.inf)), draw.choice((None, 1, (0, 2))), draw.random() < 0.5
    return Function(lambda x: torch.linalg.vector_norm(x, *given)), (2, 3, 4)


def folded_norm(draw):
    return draw.choice(
        (
            (Shared(), (1, 2, 6)),
            (nn.Sequential(nn.ConvTranspose2d(4, 6, 2, 2, groups=2), trained(nn.BatchNorm2d(6))), (1, 4, 3, 3)),
            (nn.Sequential(nn.Linear(3, 4, bias=False), trained(nn.BatchNorm1d(4, affine=False))), (2, 3)),
            (nn.Sequential(nn.Conv3d(2, 3, 2), trained(nn.BatchNorm3d(3))), (1, 2, 3, 3, 3)),
        )
    )


FORMS = {
    "stride_as_channels": wide_convolution,
    "padding_before_wide_stride": lambda draw: wide_convolution(draw, groups=2),
    "convolution_3d_as_2d": convolution_3d,
    "pool_3d_as_2d": pool_3d,
    "adaptive_max_pool_as_windows": adaptive_max_pool,
    "resize_as_linear": lambda draw: resize(draw, ("linear", 1), ("bicubic", 2), ("trilinear", 3), ("nearest", 1)),
    "bilinear_resize_as_linear": lambda draw: resize(draw, ("bilinear", 2), ("nearest", 2)),
    "batch_norm_into_layer": folded_norm,
    "batch_norm_as_convolution": lambda draw: draw.choice(
        ((Skipped(), (1, 2, 6)), (trained(nn.BatchNorm1d(3)), (2, 3)), (trained(nn.BatchNorm3d(2)), (1, 2, 2, 3, 4)))
    ),
    "instance_norm_as_other_norm": lambda draw: (
        trained(nn.InstanceNorm2d(3, affine=draw.random() < 0.5, track_running_stats=draw.random() < 0.5)),
        (2, 3, 4, 4),
    ),
    "rms_norm_as_arithmetic": lambda draw: (trained(nn.RMSNorm(draw.choice((4, (3, 4))), 0.1)), (2, 3, 4)),
    "recurrent_cell_as_layers": lambda draw: (
        draw.choice((nn.GRUCell, nn.RNNCell))(3, 4, bias=draw.random() < 0.5),
        (2, 3),
    ),
    "write_in_place_as_new_tensor": lambda draw: (
        Function(draw.choice((lambda x: x.exp().sigmoid_(), lambda x: (x * 2).clamp_(0, 1)))),
        (2, 3),
    ),
    "alias_as_its_operators": lambda draw: (
        Function(draw.choice((lambda x: x.narrow(1, 1, 2), lambda x: torch.dstack([x, -x]), lambda x: x.T.ravel()))),
        (2, 3),
    ),
    "vector_norm_of_any_order": vector_norm,
    "result_without_its_input": lambda draw: (
        Function(draw.choice((lambda x: torch.fill(x, 2) * x, lambda x: x.repeat(0, 2)))),
        (2, 3),
    ),
    "transposed_convolution_stride": lambda draw: (nn.ConvTranspose3d(2, 2, 3, some(draw, 3, 1, 2)), (1, 2, 2, 3, 3)),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_rule_applies_to_variants_of_its_form_and_is_exact(name):
    for seed in range(6):
        torch.manual_seed(seed)
        model, shape = FORMS[name](random.Random(seed))
        x = torch.randn(shape)
        module = graphs.runnable(torch.export.export(model.eval().requires_grad_(False), (x,)))
        applied = [*apply(of_phase("exported"), module), *apply(of_phase("for-npu"), module)]
        assert name in [rule.name for rule in applied], (seed, model)
        torch.testing.assert_close(module(x), model(x), msg=lambda text, seed=seed: f"{seed}: {text}")


def test_the_layers_of_a_decomposed_program_are_put_together_again():
    layers = nn.Conv2d(2, 4, 3), trained(nn.BatchNorm2d(4)), nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.Flatten()
    model, x = nn.Sequential(*layers, nn.Linear(36, 5), nn.LayerNorm(5), nn.Softmax(-1)).eval(), torch.randn(1, 2, 8, 8)
    module = graphs.runnable(torch.export.export(model, (x,)).run_decompositions())
    apply(of_phase("exported"), module)
    torch.testing.assert_close(module(x), model(x))
    assert {name.split(".")[1] for name in graphs.operators(module)} == {
        *("conv2d", "batch_norm", "max_pool2d", "group_norm", "view", "linear", "layer_norm", "softmax")
    }


STEPS = (
    lambda x, first: functional.mish(x),
    lambda x, first: x * first,
    lambda x, first: torch.where(x > 0.2, x, first * 0.1),
    lambda x, first: (x + 1).relu_(),
    lambda x, first: (x < 0).float() - x,
    lambda x, first: x.masked_fill(first > 1, 0.5),
    lambda x, first: torch.maximum(x, torch.tensor(0.3)),
    lambda x, first: functional.gelu(x, approximate="tanh"),
)


@pytest.mark.parametrize("seed", range(8))
def test_any_elementwise_chain_is_one_lookup_and_expands_to_the_same(seed):
    steps = random.Random(seed).choices(STEPS, k=4)

    def chain(x, other):
        first = y = x + other
        for step in steps:
            y = step(y, first)
        return y * other

    inputs = torch.randn(2, 3, 40).unbind()
    module = graphs.runnable(torch.export.export(Function(chain), inputs))
    for _ in range(2):
        elementwise.fuse(elementwise.chains_in(module.graph))
        module.recompile()
        assert set(graphs.operators(module)) == {"aten.add.Tensor", "lowerit.lookup.default", "aten.mul.Tensor"}
        torch.testing.assert_close(module(*inputs), chain(*inputs))
        elementwise.expand(module.graph)
