"""The changes to a float graph that a tuning can ask for, and the file that holds it."""

from types import SimpleNamespace

import pytest
import torch
from msgspec.structs import replace
from torch import nn

from toolchain.config.tuning_files import load_tunings, save_tuning
from toolchain.config.workspace import Workspace
from toolchain.fx import graphs
from toolchain.fx.quantization import masks, ranges
from toolchain.fx.quantization.equalization import equalize
from toolchain.fx.quantization.layers import layer_names
from toolchain.fx.quantization.tables import narrow_tables
from toolchain.fx.quantization.weighted import watch, weight_of
from toolchain.search.tuning import Search
from toolchain.spec.errors import UsageError
from toolchain.spec.params import Dialect, Quantize, QuantizeRule, Scheme
from toolchain.spec.tuning import Measured, Tried, Tuning


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def calibration(module, *sample):
    rules = (QuantizeRule("global", Scheme("int8", {"is_per_channel": True})),)
    params = Quantize(Dialect("tosa"), rules, mask=-20.0)
    return SimpleNamespace(module=module, params=params, few_arguments=lambda: [sample])


def graph_of(model, *inputs):
    program = torch.export.export(model.eval(), inputs)
    graphs.mark_origins(program)
    return graphs.runnable(program)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: [nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)], (3, 5, 4)),
        (lambda: [nn.LayerNorm(6), nn.Linear(6, 2)], (3, 6)),
        (lambda: [nn.Conv1d(2, 6, 3), nn.Conv1d(6, 4, 1, groups=2)], (2, 9)),
        (lambda: [nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6), nn.ReLU(True), nn.Conv2d(6, 12, 3, groups=6)], (2, 2, 7, 7)),
    ],
)
def test_equalizing_keeps_the_outputs_and_evens_the_channels(make, shape):
    layers, x = make(), torch.randn(shape)
    layers[0].weight.data[0] *= 100
    module = graph_of(nn.Sequential(*layers), x)
    last = [node for node in module.graph.nodes if weight_of(node) is not None][-1]

    def spread():
        seen = {}
        watch(module, [(x,)], lambda node, value: seen.update({node: value}))
        return seen[last.args[0]].abs().max() / seen[last.args[0]].abs().quantile(0.75)

    before, wanted = spread(), module(x)
    equalize(calibration(module, x))
    torch.testing.assert_close(module(x), wanted, atol=1e-4, rtol=1e-4)
    assert spread() < before / 2


def test_a_reader_along_another_axis_is_not_equalized():
    x = torch.randn(1, 3, 3)
    module = graph_of(nn.Sequential(nn.Conv1d(3, 3, 1), nn.Linear(3, 3)), x)
    code = module.code
    equalize(calibration(module, x))
    assert module.code == code


@pytest.mark.parametrize("scale", [0, 1e-4, 1, 300])
@pytest.mark.parametrize("layer", [nn.LayerNorm(16), nn.LayerNorm((3, 16), elementwise_affine=False), nn.Softmax(1)])
def test_narrow_tables_keep_the_values(layer, scale):
    x = torch.randn(2, 3, 16) * scale
    module = graph_of(nn.Sequential(layer), x)
    narrow_tables(calibration(module))
    assert "amax" in module.code
    torch.testing.assert_close(module(x), layer(x), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "masked",
    [
        lambda x, keep: x + (1 - keep) * torch.finfo(torch.float32).min,
        lambda x, keep: x - 10000 * (1 - keep),
        lambda x, keep: x.masked_fill(keep == 0, -torch.inf),
        lambda x, keep: torch.where(keep > 0, x, -1e9),
    ],
)
def test_a_mask_is_brought_into_range(masked):
    inputs = torch.randn(2, 4), torch.tensor([1.0, 1, 0, 0])
    module, largest = graph_of(Of(lambda *both: masked(*both).softmax(-1)), *inputs), []
    masks.bring_into_range(calibration(module))
    watch(module, [inputs], lambda _, value: largest.append(value.float().abs().max() if torch.is_tensor(value) else 0))
    assert max(largest) < 25 and not masks.has_mask(module)
    torch.testing.assert_close(module(*inputs), masked(*inputs).softmax(-1))


def test_a_large_size_or_a_large_constant_elsewhere_is_no_mask():
    model = Of(lambda x: ((x * 5000.0).tanh().view(1, 2000)).softmax(-1))
    assert not masks.has_mask(graph_of(model, torch.randn(2000)))


@pytest.mark.parametrize("method", ["percentile", "least-error"])
def test_rare_outliers_are_clipped_in_bounded_memory(method):
    observer = ranges._OBSERVERS[method](dtype=torch.int8, quant_min=-128, quant_max=127)
    for _ in range(40):
        observer(torch.randn(100_000))
    observer(torch.cat((torch.randn(100_000), torch.tensor([30.0]))))
    assert sum(map(len, observer._kept)) <= 2**16
    assert 6 < observer.calculate_qparams()[0] * 255 < 30


def test_layers_are_named_within_their_module():
    block = Of(lambda x: (x + 1).tanh().flatten() + 2)
    module = graph_of(nn.Sequential(nn.Linear(2, 2), nn.ReLU(), block), torch.randn(1, 2))
    assert list(layer_names(module).values()) == ["0:linear", "0:linear", "2:add", "2:tanh", "2:add#2"]


def test_saving_keeps_comments_and_other_tables(tmp_path):
    path = tmp_path / "net.tuning.toml"
    path.write_text('\ufeffformat = 1\n\n[a.u85]\n# Ours.\nranges = "min-max"\n')
    tuning = Tuning(mask=-8, layers={'odd "name".0:add': "int8"}, tried=(Tried("a mask", 30.5, 100, 7),))
    save_tuning(tmp_path, "net.py", "k.3", "u55", None, tuning)
    assert load_tunings(tmp_path, "net.py") == {("a", "u85"): Tuning(ranges="min-max"), ("k.3", "u55"): tuning}
    assert path.read_text().startswith('\ufeffformat = 1\n\n[a.u85]\n# Ours.\nranges = "min-max"\n')


BY_HAND = """# Why.
[a.u55] # Ours.
equalize = false # It hurt.
# Outliers matter.
ranges = 'min-max'
mask = -8 # Enough.

[a.u85]
mask = -9

[a.u55.layers]
z = "int8" # Last.
"b:add" = "float"
"""


@pytest.mark.parametrize(
    "text",
    [
        BY_HAND,
        BY_HAND.replace("\n", "\r\n"),
        BY_HAND.replace("[a.u85]\nmask = -9\n", ""),
        '[a.u55.layers] # Ours.\nz = "int8" # Last.\n',
        '[a.u55]\nmask = -8 # Enough.\nlayers.z = "int8" # Last.\n',
        '[a.u55]\nlayers = { z = "int8" } # Few.\nmask = -8\n',
        '[a]\nu55.mask = -8 # Enough.\nu55.layers.z = "int8"\n',
    ],
)
def test_saving_keeps_each_line_of_a_table_and_writes_through_a_link(tmp_path, text):
    (real := tmp_path / "team.toml").write_bytes(text.encode())
    real.chmod(0o640)
    (tmp_path / "net.tuning.toml").symlink_to("team.toml")
    old = load_tunings(tmp_path, "net.py")["a", "u55"]
    layers = old.layers | {"z": "16a8w", "c:mul": "int8"}
    new = replace(old, precision="16a8w", mask=-12.0, layers=layers, tried=(Tried("a mask", 30.5, 100),))
    save_tuning(tmp_path, "net.py", "a", "u55", old, new)
    assert load_tunings(tmp_path, "net.py")["a", "u55"] == new
    assert (tmp_path / "net.tuning.toml").is_symlink() and real.stat().st_mode & 0o777 == 0o640
    words = iter(real.read_text().replace(",", " ").replace("}", " }").split())
    assert all(word in words for word in text.replace("-8", "-12.0").replace('"int8"', '"16a8w"').split())
    assert real.read_bytes().count(b"\r") == real.read_bytes().count(b"\n") * ("\r" in text)


def test_an_edit_during_the_search_is_not_overwritten(tmp_path):
    (tmp_path / "net.tuning.toml").write_text(BY_HAND)
    with pytest.raises(UsageError, match=r'edited during the search.*"precision":"16a8w"'):
        save_tuning(tmp_path, "net.py", "a", "u55", Tuning(mask=-20), Tuning("16a8w"))
    assert (tmp_path / "net.tuning.toml").read_text() == BY_HAND


def test_the_search_keeps_every_key_that_it_started_from():
    def measure(tuning):
        yield from ()
        is_wide = [tuning.layers.get(name, tuning.precision) == "16a8w" for name in "ab"]
        return Measured(20 * all(is_wide) + 10 * is_wide[0] + 5 * (tuning.ranges != "min-max"), False, costs)

    costs, layers = dict.fromkeys("abcde", 1), {"b": "int8", "c": "16a8w", "d": "float"}
    start = Tuning(ranges="min-max", int8_matmul=True, vela_flags=("--optimise=Size",), layers=layers)
    rounds = Search(measure, float("inf"), int8_matmul=False).candidates(start, 30)
    with pytest.raises(StopIteration) as end:
        while True:
            rounds.send(None)
    layers = layers | {"b": "16a8w", "e": "int8"}
    assert end.value.value[0] == replace(start, precision="16a8w", ranges="histogram", layers=layers)


def test_a_file_that_matches_no_model_is_an_error(tmp_path):
    (models := tmp_path / "models").mkdir()
    for name in ("keyword_net.py", "other.py", "keywordnet.tuning.toml", "_retired.tuning.toml"):
        (models / name).touch()
    with pytest.raises(UsageError, match=r"models/keywordnet\.tuning\.toml: .* Did you mean keyword_net\?"):
        list(Workspace(tmp_path).models)
    (models / "other.tuning.toml").symlink_to("keywordnet.tuning.toml")
    assert list(Workspace(tmp_path).models) == ["keyword_net", "other"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 2", "format 2 is unknown"),
        ("mask = -8", "must stand in a table named"),
        ("[a]\nmask = -8", "must stand in a table named"),
        ("[a.u55]\nmasc = -8", ":2: unknown key `masc`. Did you mean mask"),
        ('[a.u55]\nranges = "minmax"', "Did you mean min-max"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "net.tuning.toml").write_text(text)
    with pytest.raises(UsageError, match=f"net.tuning.toml.*{cause}"):
        load_tunings(tmp_path, "net.py")
