"""Faults that users have reported, each in several forms: repaired by a rewrite, or else named with a remedy."""

import pytest
from support.space import SHARED, Space

MODELS = """
from toolchain import Quantization

class Beside(nn.Module):
    def __init__(self, layer, activation, join=torch.cat):
        super().__init__()
        self.layer, self.activation, self.join = layer, activation, join
    def forward(self, x):
        return self.join((x, self.activation(self.layer(x))), 1)

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes, self.scores = nn.Linear(8, 8), nn.Linear(8, 8)
    def forward(self, x):
        return torch.cat((self.boxes(x) * 900, self.scores(x).sigmoid()), dim=1)

def image():
    return torch.randn(1, 4, 4, 4)

def conv():
    return nn.Conv2d(4, 4, 1)

def stack():
    return nn.Sequential(conv(), nn.Tanh(), conv())

WHOLE = dict(delegates=1, cpu_ops=[], targets="u55")
KEPT = dict(WHOLE, steps=1)
CASES = {
    "relu": Case(lambda: Beside(conv(), nn.ReLU()), image, **KEPT),
    "relu6": Case(lambda: Beside(nn.Sequential(conv(), nn.BatchNorm2d(4)), nn.ReLU6(inplace=True)), image, **KEPT),
    "hardtanh": Case(lambda: Beside(nn.ConvTranspose2d(4, 4, 1), nn.Hardtanh(0, 0.5)), image, **KEPT),
    "stacked": Case(lambda: Beside(nn.Linear(4, 4), torch.relu_, torch.stack), lambda: torch.randn(3, 4), **KEPT),
    "conv1d": Case(lambda: Beside(nn.Conv1d(4, 4, 1), nn.ReLU()), lambda: torch.randn(1, 4, 8), **KEPT),
    "wide": Case(lambda: nn.Sequential(conv(), nn.ReLU()), image, quantization=Quantization("16a8w"), **KEPT),
    "one_window": Case(nn.AvgPool2d(4), lambda: torch.rand(1, 2, 5, 4), **WHOLE),
    "pool1d": Case(nn.MaxPool1d(2), lambda: torch.rand(1, 2, 8), **WHOLE),
    "idle": Case(lambda x: nn.functional.pad(x, (0, 0)), image, **WHOLE),
    "planes": Case(nn.AdaptiveAvgPool2d(2), lambda: torch.rand(2, 4, 4), **WHOLE),
    "head": Case(Head, lambda: torch.randn(1, 8), calibration=lambda: list(torch.randn(9, 1, 8)),
                 held_out=lambda: list(torch.randn(9, 1, 8) / 2), targets="u55"),
    "zeros": Case(conv, lambda: torch.zeros(1, 4, 4, 4), held_out=image, targets="u55"),
    "stride": Case(lambda: nn.Sequential(conv(), nn.MaxPool2d(2, 4)), lambda: torch.rand(1, 4, 9, 9), targets="u55",
                   without_rules="wide_max_pool wide_stride", cpu_ops=["max_pool2d_with_indices"]),
    "by_name": Case(stack, image, quantization=Quantization(modules={"1": "float"}), targets="u55"),
    "by_type": Case(stack, image, quantization=Quantization(modules={nn.Conv2d: "16a8w"}), targets="tosa-int"),
    "plain": Case(stack, image, targets="tosa-int"),
    "misspelt": Case(stack, image, quantization=Quantization(modules={"12": "float"}), targets="u55"),
    "integers": Case(stack, image, quantization=Quantization(quantized_io=True), held_out=image, **WHOLE),
    "costly": Case(lambda: nn.Sequential(conv(), nn.ReLU(), nn.Conv2d(4, 64, 3)), image, max_cycles=9, max_ram=9,
                   max_flash=9, targets="u55"),
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repairs")
    space = Space(folder / "space", folder / "cache")
    space.model(MODELS)
    run = space.doit("test", status=2)
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    return space, run.by_case


def line_of(text):
    return f"models/net.py:{next(n for n, line in enumerate(MODELS.lstrip().splitlines(), 4) if text in line)}"


@pytest.mark.parametrize(
    ("case", "rewrite"),
    [
        *((case, "kept_activation") for case in ("relu", "relu6", "hardtanh", "stacked", "conv1d")),
        ("one_window", "single_window_stride"),
        ("pool1d", "pool_1d_as_2d"),
        ("planes", "adaptive_pool_with_batch"),
    ],
)
def test_a_repaired_model_is_right_and_wholly_delegated(built, case, rewrite):
    result = built[1][case]
    assert result["verdict"] == "pass", result["message"]
    assert rewrite in [one["name"] for one in result["rewrites"]]


def test_a_delegate_without_an_operator_is_compiled(built):
    result = built[1]["idle"]
    assert result["verdict"] == "pass"
    assert result["workarounds"] == [{"name": "input_as_output", "node": "an empty delegate"}]


def test_without_rewrites_the_dropped_activation_is_named(built):
    space, _ = built
    result = space.doit("test:net:relu:plain", status=1).result
    layer = result["first_bad_layer"]
    assert (result["blame"], layer["operator"], layer["module"]) == ("lowering", "aten.relu.default", "activation")
    assert layer["source"] == line_of("self.join((")
    assert "rewrites = true" in layer["remedy"]
    assert space.doit("test:net:relu:plain", status=1).ran == set()


def test_a_collapsed_part_fails_although_the_whole_looks_well(built):
    result = built[1]["head"]
    assert result["blame"] == "quantization"
    assert "collapsed" in result["message"]
    assert min(one["snr_db"] for one in result["comparisons"] if one["check"] == "quantization") > 20
    assert result["first_bad_layer"]["operator"] == "aten.sigmoid.default"
    assert "separate tensors" in result["first_bad_layer"]["remedy"]


def test_constant_calibration_data_is_named(built):
    result = built[1]["zeros"]
    assert result["first_bad_layer"]["operator"] == "input"
    assert "the only calibration data" in result["first_bad_layer"]["remedy"]
    assert ["constant" in one or "collapsed" in one for one in result["warnings"]] == [True, True]


def test_a_fallback_has_its_module_line_reason_and_fix(built):
    (fallback,) = built[1]["stride"]["fallbacks"]
    assert (fallback["module"], fallback["source"]) == ("1", line_of('"stride"'))
    assert "stride" in fallback["reason"]
    assert "strides up to 3" in fallback["fix"]


def test_quantization_by_module(built):
    results = built[1]

    def snr(case):
        return next(one["snr_db"] for one in results[case]["comparisons"] if one["check"] == "overall")

    assert results["wide"]["verdict"] == "pass"
    assert snr("wide") > snr("relu")
    assert (results["by_name"]["verdict"], results["by_name"]["cpu_ops"]) == ("pass", ["aten.tanh.default"])
    assert results["by_name"]["fallbacks"][0]["fix"] == "the case's Quantization or tuning leaves it in float"
    assert results["by_type"]["verdict"] == "pass"
    assert snr("by_type") != snr("plain")
    assert "Quantization names 12, but no operator is in such a module" in results["misspelt"]["message"]


def test_with_quantized_io_nothing_runs_on_the_cpu(built):
    space, results = built
    assert results["integers"]["verdict"] == "pass"
    assert "cpu " not in (space / "build/net/integers/u55/run.log").read_text()
    assert results["integers"]["ports"]["inputs"]["0"]["low"] == -128


def test_a_budget_names_the_largest_contributors(built):
    result = built[1]["costly"]
    assert result["blame"] == "budget"
    assert all(words in result["message"] for words in ("most go to conv2d_1 in module 2", "scratch", "NPU weights"))
    assert sum(layer["cycles"] for layer in result["cost"]["layers"]) == pytest.approx(result["cycles"], rel=0.01)
    assert sum(result["cost"]["ram"].values()) == result["ram_bytes"]


def test_a_pt2_that_is_already_quantized_is_taken_as_it_is(built):
    space, results = built
    import executorch.exir  # noqa: F401  (registers the quantize operators)
    import torch

    program = torch.export.load(space / "build/net/relu/u55/quantized.pt2")
    program.example_inputs = ((torch.randn(1, 4, 4, 4),), {})
    torch.export.save(program, space / "models/trained.pt2")
    result = space.doit("test:trained:u55").result
    assert result["cycles"] == results["relu"]["cycles"]
    assert "came quantized" in result["warnings"][0]
    space.doit("test:trained:tosa-fp", status=3)


VARIANTS = """
def image():
    return torch.randn(1, 2, 6, 6)

def around(layer):
    return Case(lambda: nn.Sequential(nn.Conv2d(2, 2, 1), layer(), nn.Conv2d(2, 2, 1)), image, targets="u55")

def tied():
    conv = nn.Conv2d(2, 2, 3, padding=1)
    return nn.Sequential(conv, nn.ReLU(), conv)

def masked_softmax(x):
    return (x + torch.full((6, 6), -1000.0).triu(1)).softmax(-1)

CASES = {
    "upsample": around(lambda: nn.Upsample(size=(9, 9), mode="bilinear", align_corners=True)),
    "deconv": Case(lambda: nn.ConvTranspose2d(2, 2, 4, stride=4), image, targets="u55 u85"),
    "tied": Case(tied, image, targets="u55", delegates=1),
    "masked": Case(masked_softmax, image, targets="u85"),
    "encoder": Case(lambda: nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), lambda: torch.randn(1, 4, 8),
                    targets="u55", delegates=1, cpu_ops=[]),
}
"""


@pytest.mark.thorough
def test_other_forms_of_the_reported_models(space):
    space.model(VARIANTS)
    results = {(one["case"], one["target"]): one for one in space.doit("test").report["results"]}
    assert {name: one["blame"] or one["verdict"] for name, one in results.items()} == {
        ("upsample", "u55"): "pass",
        ("deconv", "u55"): "pass",
        ("deconv", "u85"): "pass",
        ("tied", "u55"): "pass",
        ("masked", "u85"): "pass",
        ("encoder", "u55"): "pass",
    }
    assert not any(one["fallbacks"] for one in results.values())
    assert [[one["name"] for one in results["deconv", npu]["rewrites"]] for npu in ("u55", "u85")] == [
        ["transposed_convolution_stride"],
        [],
    ]
    assert "mask_no_larger_than_needed" in [one["name"] for one in results["masked", "u85"]["rewrites"]]


@pytest.mark.skipif(not (SHARED / "user-models").is_dir(), reason="the users' models are not beside the checkout")
@pytest.mark.thorough
def test_the_reported_models(space):
    space.write("lowerit.toml", f'model_folders = ["{SHARED / "user-models"}"]')
    wanted = {
        "attention_boundary": (None, 1),
        "avgpool_stride4": (None, 1),
        "cat_after_relu6": (None, 1),
        "deconv_stride3": (None, 1),
        "detector_head": ("quantization", 1),
        "net_dscnn": (None, 1),
        "net_transformer": (None, 1),
        "ones_calibration": ("quantization", 1),
        "shared_weights": (None, 1),
        "upsample_bilinear": (None, 1),
    }
    run = space.doit(*(f"test:{name}:u55" for name in wanted), status=1)
    results = {result["model"]: result for result in run.report["results"]}
    assert {name: (one["blame"], one["delegates"]) for name, one in results.items()} == wanted
    assert results["net_dscnn"]["cycles"] <= 89_733 and results["net_dscnn"]["ram_bytes"] <= 24_544
    assert {name: one["first_bad_layer"]["operator"] for name, one in results.items() if one["first_bad_layer"]} == {
        "detector_head": "aten.sigmoid.default",
        "ones_calibration": "input",
    }
