"""Everyday forms that ExecuTorch or Vela gets wrong come out right, and wholly on the NPU."""

import sys

import pytest
from support.space import Space, call

from scripts.programs.workspace import write_programs

MODELS = """
from torch.nn import functional as F
from toolchain import Quantization

class Then(nn.Module):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function
    def forward(self, x):
        return self.function(self.layer(x))

class Camera(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.register_buffer("mean", torch.rand(3, 1, 1))
    def forward(self, frame):
        return self.conv(frame.permute(2, 0, 1).unsqueeze(0).to(torch.float32) / 128 - self.mean)

def case(model, *shape, targets="u55", **options):
    return Case(model, lambda: torch.randn(shape), targets=targets, delegates=1, cpu_ops=[], **options)

def conv():
    return nn.Conv2d(3, 4, 3)

def same_pool(x):
    return F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 2, 1)

def scores(x):
    queries, keys = x.chunk(2, -1)
    return queries @ keys.transpose(1, 2)

def small_norm(x):
    return F.layer_norm(x * 0.5, [12])

def lopsided():
    layer = nn.Linear(8, 16)
    layer.weight.data[8:] *= 3
    return layer

CASES = {
    "slice_then_rescale": case(lambda x: x[..., 1:] - x[..., :-1], 2, 3, 20),
    "slice_then_matmul": case(lambda: Then(nn.Linear(8, 16), scores), 1, 6, 8),
    "transpose_then_table": case(lambda: Then(conv(), torch.tanh), 1, 3, 6, 7, targets="small"),
    "input_as_output": case(lambda x: (x[:, :], x.sigmoid()), 1, 9),
    "rescaled_negation": case(lambda: Then(lopsided(), lambda x: -x[:, :8]), 4, 8, targets="u85"),
    "pad_inside_max_pool": case(lambda: Then(conv(), same_pool), 1, 3, 7, 7),
    "batch_norm_without_statistics": case(lambda: nn.BatchNorm1d(4, track_running_stats=False), 3, 4, 9),
    "padding_by_name": case(lambda: nn.Conv1d(3, 4, 4, padding="same"), 1, 3, 12),
    "relu6_as_hardtanh": case(lambda x: F.relu6(4 * x), 1, 12),
    "wide_stride": case(lambda: nn.AvgPool1d(7, 5, 2), 2, 3, 33),
    "flip_as_height": case(lambda x: x.flip(-1), 2, 5, 6),
    "transposed_convolution_stride": case(lambda: Then(nn.ConvTranspose1d(4, 2, 8, 4, 2), nn.BatchNorm1d(2)), 1, 4, 9),
    "constant_mask_as_product": case(lambda x: x.tril(), 2, 6, 6),
    "constant_indices_as_slices": case(lambda: Then(conv(), lambda x: x[:, [2, 3, 0]]), 1, 3, 6, 6),
    "nearest_as_copies": case(lambda: Then(conv(), nn.Upsample(scale_factor=3)), 1, 3, 6, 5),
    "transposed_convolution_in_16_bits": case(lambda: nn.ConvTranspose2d(3, 2, 2, 2), 1, 3, 4, 5, targets="u55-a16w8"),
    "constant_subgraph": case(lambda x: x * (torch.ones(6, 6).tril() > 0).float(), 2, 6, 6),
    "table_before_average_pool": case(lambda: nn.Sequential(conv(), nn.Tanh(), nn.AvgPool2d(2)), 1, 3, 8, 8),
    "slice_before_view": case(lambda x: F.pad(x, (1, 0))[:, :, ::2].flatten(1), 2, 4, 9, 11),
    "layer_norm_of_small_variance": case(lambda: Then(nn.Hardtanh(-0.1, 0.1), small_norm), 6, 12, targets="u55-a16w8"),
    "bytes_as_levels": Case(Camera, lambda: torch.randint(256, (9, 8, 3)).byte(), targets="u55", cpu_ops=[]),
}
"""
CASES = [line.split('"')[1] for line in MODELS.partition("CASES")[2].splitlines() if line.startswith('    "')]

TRAINED = """
import torch
from torch import nn
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from torchao.quantization.pt2e import move_exported_model_to_eval, qat_utils
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

# torchao spends seconds on the patterns of each of four kinds of convolution.
def only_for_our_convolution(step):
    return lambda model, kind, *args, **kwargs: step(model, kind, *args, **kwargs) if kind is convolution else model

for step in "_fuse_conv_bn_qat_helper", "_fold_conv_bn_qat_helper":
    setattr(qat_utils, step, only_for_our_convolution(getattr(qat_utils, step)))

def save(name, layers, shape, per_channel):
    x, quantizer = torch.randn(shape), EthosUQuantizer(EthosUCompileSpec("ethos-u55-128"))
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True, is_per_channel=per_channel))
    model = prepare_qat_pt2e(torch.export.export(nn.Sequential(*layers), (x,)).module(check_guards=False), quantizer)
    model(x)
    converted = move_exported_model_to_eval(convert_pt2e(model))
    torch.export.save(torch.export.export(converted, (x,)), f"models/{name}.pt2")

torch.manual_seed(0)
convolution = nn.functional.conv1d
save("one", [nn.Conv1d(3, 4, 3, bias=False), nn.BatchNorm1d(4), nn.ReLU()], (2, 3, 9), True)
convolution = nn.functional.conv2d
save("two", [nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4)], (2, 3, 6, 6), False)
"""
QUANTIZATION_AWARE_TRAINING = """
import numpy as np

torch.manual_seed(0)
x = torch.randn(300, 4)
y = (x[:, 0] + x[:, 1] > 0).long()
quantizer = EthosUQuantizer(EthosUCompileSpec("ethos-u55-128"))
quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
model = prepare_qat_pt2e(torch.export.export(net, (x[:1],)).module(check_guards=False), quantizer)
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for row, label in zip(x[:260], y):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(row[None]), label[None]).backward()
    optimizer.step()
torch.export.save(torch.export.export(convert_pt2e(model), (x[:1],)), "qat.pt2")
np.savez("held.npz", x=x[260:].double(), y=y[260:].double())
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everyday")
    space = Space(folder / "space", folder / "cache")
    space.model(MODELS)
    space.write("targets/small.toml", 'extends = "u65"\nethos_u.accelerator = "ethos-u55-32"')
    return space, space.doit("test", status=None).by_case


@pytest.mark.parametrize("repair", CASES)
def test_the_repair_is_listed_and_the_model_passes(built, repair):
    result = built[1][repair]
    assert result["verdict"] == "pass", result["message"]
    assert repair in [one["name"] for one in result["rewrites"] + result["workarounds"]]


def test_without_rewrites_the_faults_are_named_with_advice_that_helps(built):
    space, _ = built
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    cases = ("slice_then_matmul", "pad_inside_max_pool")
    results = space.doit(*(f"test:net:{case}:plain" for case in cases), status=1).by_case
    (space / "targets/plain.toml").unlink()
    miscompiled, padded = map(results.get, cases)
    assert (miscompiled["blame"], miscompiled["workarounds"]) == ("compiler", [])
    assert miscompiled["first_bad_layer"]["operator"] == "aten.matmul.default"
    assert "`rewrites = true` works around" in miscompiled["first_bad_layer"]["remedy"]
    assert padded["first_bad_layer"]["operator"] == "aten.pad.default"
    assert "ITS_MODULE" not in padded["message"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    space = Space(folder / "space", folder / "cache")
    space.write("train.py", TRAINED + QUANTIZATION_AWARE_TRAINING)
    call(sys.executable, "train.py", cwd=space.root, env=space.environment | {"OMP_NUM_THREADS": "1"})
    return space


@pytest.mark.thorough
def test_a_bias_that_training_left_in_float_is_quantized(trained):
    for result in trained.doit("test:one:u55", "test:two:u55").report["results"]:
        assert (result["delegates"], result["cpu_ops"]) == (1, [])
        assert "quantized_bias" in [one["name"] for one in result["rewrites"]]


def test_a_sample_of_random_programs_passes(warm_space):
    """The later seeds have an average's ties, flat outputs, a scratch overrun, a transposed cat and a tiny variance."""
    write_programs(warm_space.root, [*range(4), 1484, 1326, 1573, 2108, 4613])
    assert set(warm_space.doit("test:*:*:npu-*").verdicts.values()) == {"pass"}


@pytest.mark.thorough
def test_a_trained_pt2_takes_data_labels_and_integer_ports(trained):
    trained.model("""
        from toolchain import Quantization
        integers = Quantization(quantized_io=True)
        CASES = {"qat": Case("qat.pt2", held_out="held.npz", max_top1_drop=0, quantization=integers, cpu_ops=[])}
    """)
    result = trained.doit("bundle:net:u55").result
    assert result["top1"]["executed"] >= 90 and result["ports"]["inputs"]
