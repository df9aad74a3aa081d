"""Depth raises no false alarm and hides no fault, and accuracy needs no tuning where that costs nothing."""

import math

import pytest
from support.space import Space

MODELS = """
from toolchain import Quantization

def chaotic(faulty=None):
    # Each block doubles any difference between two roundings.
    blocks = [nn.Sequential(nn.Linear(16, 16), Wave()) for _ in range(6)]
    if faulty:
        blocks[faulty].append(DroppedRelu())
    return nn.Sequential(*blocks)

class Wave(nn.Module):
    def forward(self, x):
        return torch.sin(x * 12)

class DroppedRelu(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.relu = nn.Linear(16, 8), nn.ReLU()
    def forward(self, x):
        return torch.cat([x[..., :8], self.relu(self.linear(x))], -1)

class Edges(nn.Module):
    def forward(self, x):
        return x[..., 1:] - x[..., :-1]

def smooth():
    return torch.randn(1, 1, 1, 1) + torch.randn(1, 4, 1, 1) / 2 + torch.randn(1, 4, 8, 8) / 20

def cancelling():
    conv = nn.Conv2d(4, 8, 3)
    conv.weight.data -= conv.weight.data.mean((2, 3), keepdim=True)
    conv.bias.data.zero_()
    return conv

def uneven():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    sizes = torch.logspace(0, -2, 8)
    first.weight.data *= sizes[:, None]
    first.bias.data *= sizes
    second.weight.data /= sizes
    return nn.Sequential(first, nn.ReLU(), second)

def saturated():
    layer = nn.Linear(8, 8)
    layer.weight.data = torch.eye(8) * 0.5
    layer.bias.data = torch.linspace(-1, 1, 8) ** 9 * 200
    return nn.Sequential(layer, nn.Sigmoid())

def with_and_without(rule, model, sample):
    options = dict(calibration=lambda: [sample() for _ in range(40)], seed=0, targets="tosa-int", min_snr_db=0)
    return {rule: Case(model, sample, **options), f"no_{rule}": Case(model, sample, without_rules=rule, **options)}

RANDOM = dict(waive={"quantization": "it is chaotic"}, seed=0)
CASES = {
    "deep": Case(chaotic, lambda: torch.randn(1, 32, 16), quantization=Quantization("16a8w"),
                 targets="tosa-int", **RANDOM),
    "faulty": Case(lambda: chaotic(3), lambda: torch.randn(1, 32, 16), without_rules="kept_activation",
                   targets="tosa-int", **RANDOM),
    "miscompiled": Case(lambda: nn.Sequential(nn.Tanh(), nn.Linear(36, 36), nn.Tanh(), Edges(), nn.Linear(35, 4)),
                        lambda: torch.randn(1, 4, 36), targets="plain"),
    **with_and_without("weights_rounded_together", cancelling, smooth),
    **with_and_without("equalized_channels", uneven, lambda: torch.randn(16, 8)),
    **with_and_without("range_without_flat_ends", saturated, lambda: torch.randn(16, 8)),
}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, common_folder):
    space = Space(tmp_path_factory.mktemp("deep") / "space", common_folder / "common cache")
    space.model(MODELS)
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    return space.doit("test", status=1)


def least_db(result, check):
    return min(found["snr_db"] or math.inf for found in result["comparisons"] if found["check"] == check)


def test_rounding_that_adds_up_with_depth_is_no_fault(run):
    assert run.by_case["deep"]["verdict"] == "pass" and least_db(run.by_case["deep"], "lowering") < 20


@pytest.mark.parametrize(
    ("name", "blame", "module"), [("faulty", "lowering", "3.2.relu"), ("miscompiled", "compiler", "3")]
)
def test_a_faulty_layer_is_named_without_building_the_model_again(run, name, blame, module):
    result = run.by_case[name]
    assert (result["blame"], result["first_bad_layer"]["module"]) == (blame, module)
    assert not [action for action in run.report["actions"] if action["task"].endswith(":cut")]


@pytest.mark.parametrize("rule", ["weights_rounded_together", "equalized_channels", "range_without_flat_ends"])
def test_a_rule_gains_accuracy_on_other_data(run, rule):
    assert least_db(run.by_case[rule], "overall") > least_db(run.by_case[f"no_{rule}"], "overall") + 1.5
