"""What published networks do, and ours do not, goes through unchanged."""

import pytest
from support.space import Space

MODELS = """
import collections, dataclasses, os
from torch.nn import functional

class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.project, self.grid, self.size = function, nn.Linear(8, 8), None, None
    def forward(self, x):
        return self.function(self, x)

def cached(self, x):
    if self.size != x.shape:
        self.grid, self.size = torch.arange(x.shape[-1]).float() / 4, x.shape
    return self.project(x) + self.grid

@dataclasses.dataclass
class Boxes:
    corners: torch.Tensor
    mask: torch.Tensor | None = None

@dataclasses.dataclass
class Found:
    boxes: Boxes
    scores: torch.Tensor

Pair = collections.namedtuple("Pair", "left right")

class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)
        self.register_buffer("keys", torch.zeros(4, 8))
    def forward(self, x, position):
        self.keys.index_copy_(0, position, self.project(x))
        return x @ self.keys.T

def steps(count):
    return [(torch.randn(1, 8), torch.tensor([call % 4])) for call in range(count)]

def untraceable(self, x):
    return self.project(x).relu() if os.path.exists("/") else x

NET = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.ReLU())
def call_the_net(x):
    return NET(x)

def case(model, *shape, **options):
    return Case(model, lambda: torch.randn(*shape or (3, 8)), **{"targets": "u55", "cpu_ops": []} | options)
def layer(function, **options):
    return case(lambda: Layer(function), **options)

CASES = {
    "cached": layer(cached),
    "dataclass": layer(lambda self, x: Found(Boxes(self.project(x)), x.sigmoid())),
    "namedtuple": layer(lambda self, x: Pair(self.project(x), -x)),
    "environment": layer(lambda self, x: self.project(x).tanh() if os.environ.get("USE_TANH") else self.project(x)),
    "untraceable": layer(untraceable),
    "wrapped": case(lambda x: call_the_net(x), 1, 2, 5, 5),
    "cache": Case(Cache, lambda: steps(1)[0], calibration=lambda: steps(32), held_out=lambda: steps(8), targets="u85"),
    "chain": layer(lambda self, x: functional.softshrink(functional.mish(self.project(x)) * 2)),
    "chain_16": case(nn.LogSigmoid, targets="u55-a16w8", min_snr_db=50),
    "padded_3d": case(lambda x: functional.max_pool3d(functional.pad(x, [1, 0, 0, 1, 1, 1], value=-1e4), 2),
                      1, 2, 4, 5, 5),
    "doubles": layer(lambda self, x: (self.project(x).double() * x[:, :1].double(), x.repeat(0, 1)), cpu_ops=None),
    "script": case(lambda: torch.jit.trace(nn.Linear(8, 2), torch.ones(3, 8))),
    "foreign": layer(lambda self, x: (x + 1, object())),
}
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory, common_folder):
    space = Space(tmp_path_factory.mktemp("other") / "space", common_folder / "common cache")
    space.model(MODELS)
    return space, space.doit("test", status=2).by_case


@pytest.mark.parametrize(
    "name",
    [
        "cached",
        "dataclass",
        "namedtuple",
        "environment",
        "untraceable",
        "wrapped",
        "cache",
        "chain",
        "chain_16",
        "padded_3d",
        "doubles",
    ],
)
def test_it_passes(results, name):
    assert results[1][name]["verdict"] == "pass", results[1][name]["message"]


def test_outputs_in_a_class_keep_their_names(results):
    assert {found["name"] for found in results[1]["dataclass"]["comparisons"]} == {"boxes.corners", "scores"}


def test_a_chain_is_one_table(results):
    space, found = results
    assert "elementwise_chain_as_table" in [rule["name"] for rule in found["chain"]["rewrites"]]
    assert (space / "build/net/chain/u55/run.log").read_text().count("OP_DMA_START") <= 2


def test_what_export_cannot_take_is_refused_with_the_way_out(results):
    assert "load_state_dict" in results[1]["script"]["message"]
    assert "cannot take apart the object that" in results[1]["foreign"]["message"]


def test_a_variable_that_forward_reads_is_a_dependency(results):
    assert "export" in results[0].doit("export:net:environment", USE_TANH="1").ran
