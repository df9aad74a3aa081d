"""Several methods in one program share their weights and their state, from calibration to the bundle."""

import json

import pytest
from support.firmware import build_on_executorch
from support.space import Space, call, needs

MODELS = """
from toolchain import Quantization, Streams

class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.head = nn.Linear(8, 8), nn.Linear(8, 4)
        self.register_buffer("memory", torch.full((3, 8), 0.25))
        self.register_buffer("last", torch.full((1, 8), 0.5))
    def encode(self, x):
        encoded = self.shared(x).tanh()
        self.memory.copy_(encoded)
        return encoded.mean(0)
    def decode(self, token, weights):
        mixed = nn.functional.mish(self.shared(token)) + weights @ self.memory + self.last / 4
        self.last = mixed.tanh()
        return {"scores": self.head(mixed)}
    def first(self, x):
        return self.shared(x).relu()

class Shelf(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("kept", torch.tensor([3.0, 1.0, 4.0, 1.5]))
    def swap(self, x):
        before = self.kept.topk(2).values
        self.kept.copy_(x.topk(4).values)
        return before
    def look(self, x):
        return self.kept.topk(3).values, x.topk(1).values

def shelved():
    return {"swap": torch.rand(4), "look": torch.rand(4)}
def sample():
    return {"decode": (torch.rand(1, 8), torch.rand(1, 3)), "encode": torch.rand(3, 8)}
def stream(count):
    return lambda: [sample() for _ in range(count)]
def case(**options):
    data = {"calibration": stream(100), "held_out": stream(8), "seed": 0}
    return Case(Translator, sample, methods="encode decode", **data, **options)

CASES = {
    "npu": case(targets="u55 u85", cpu_ops=[], min_snr_db=25),
    "integers": case(targets="u55", quantization=Quantization(quantized_io=True)),
    "floats": case(targets="tosa-fp"),
    "cpu": Case(Shelf, shelved, methods=["swap", "look"], targets="tosa-fp", delegates=0,
                held_out=lambda: [shelved() for _ in range(4)]),
    "stateless": Case(Translator, lambda: {"head": torch.rand(2, 8), "first": torch.rand(2, 8)},
                      methods=["head", "first"], targets="u55"),
    "misspelt": Case(Translator, sample, methods=["encod", "decode"], targets="u55"),
    "one_input": Case(Translator, (torch.ones(3, 8),), methods=["encode", "decode"], targets="u55"),
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory, common_folder):
    space = Space(tmp_path_factory.mktemp("methods") / "space", common_folder / "common cache")
    space.model(MODELS)
    results = space.doit("bundle", status=2).report["results"]
    return space, {f"{result['case']}:{result['target']}": result for result in results}


@pytest.mark.parametrize("name", ["npu:u55", "npu:u85", "integers:u55", "floats:tosa-fp", "stateless:u55"])
def test_each_method_is_a_delegate_that_is_executed_and_judged(built, name):
    result = built[1][name]
    assert (result["verdict"], result["delegates"]) == ("pass", 2), result["message"]
    assert len({found["name"] for found in result["comparisons"] if found["check"] == "overall"}) == 2


def test_the_bundle_names_each_method_in_order(built):
    folder = built[0] / built[1]["npu:u55"]["bundle"]
    assert json.loads((folder / "manifest.json").read_text())["methods"] == ["encode", "decode"]
    header = (folder / "net_npu_model.h").read_text()
    assert "#define NET_NPU_CALL_DECODE 1\n#define NET_NPU_CALL_DECODE_FIRST_INPUT 1\n" in header


@needs("g++")
def test_executorch_s_runtime_shares_the_state_as_we_do(built, tmp_path):
    host = build_on_executorch(built[0] / built[1]["cpu:tosa-fp"]["bundle"], tmp_path, "generated_infer.cpp")
    assert "self-check 0" in call(host, "65536")


def test_mistakes_are_named(built):
    assert "no method encod. Did you mean encode" in built[1]["misspelt:u55"]["message"]
    assert "a dict with those of each method: encode, decode" in built[1]["one_input:u55"]["message"]
