"""Models that carry state from call to call, in buffers or from outputs to inputs."""

import shutil
import sys

import numpy as np
import pytest
from support.firmware import build_on_executorch, build_with_cmake
from support.space import REPOSITORY, Space, call, needs

MODELS = """
from toolchain import Quantization, Streams

class Ring(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 6, 3)
        self.register_buffer("past", torch.zeros(1, 4, 2))
    def forward(self, chunk):
        window = torch.cat([self.past, chunk], 2)
        self.past.copy_(window[:, :, -2:])
        return self.conv(window)

class Leaky(nn.Module):
    def __init__(self, keep, start):
        super().__init__()
        self.keep, self.mix = keep, nn.Linear(8, 8)
        self.register_buffer("level", torch.full((1, 8), start))
    def forward(self, x):
        self.level = self.keep * self.level + (1 - self.keep) * self.mix(x)
        return self.level + 0.0

class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(8, 8)
    def forward(self, x, hidden):
        y, hidden = self.gru(x, hidden)
        return {"frame": y * 2, "hidden": hidden}

class Sorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("best", torch.tensor([0.9, 0.5, 0.3, 0.1], dtype=torch.float64))
    def forward(self, x):
        self.best.copy_(torch.maximum(self.best, x.double()))
        return self.best.topk(2).values

def frames(count, *shape):
    return lambda: torch.rand(count, *shape)

def case(model, *shape, calibration=40, held_out=40, **options):
    data = {"calibration": frames(calibration, *shape), "held_out": frames(held_out, *shape)}
    return Case(model, lambda: torch.rand(shape), targets="u55", **data | options)

CASES = {
    "ring": case(Ring, 1, 4, 3, cpu_ops=[]),
    "start": case(lambda: Leaky(0.5, 0.75), 1, 8),
    "drift": case(lambda: Leaky(0.99, 0.0), 1, 8, calibration=8, held_out=80),
    "slow": case(lambda: Leaky(0.998, 1.0), 1, 8, calibration=300, held_out=250, min_snr_db=30),
    "twice": Case(
        lambda: Leaky(0.5, 0.75),
        (torch.ones(1, 8),),
        calibration=Streams([torch.ones(6, 8), torch.ones(2, 8)]),
        held_out=Streams([torch.ones(3, 8), torch.ones(3, 8)]),
    ),
    "cpu": Case(Sorted, lambda: torch.rand(4), held_out=frames(5, 4), targets="tosa-fp", delegates=0),
    "fed": Case(
        Cell,
        lambda: (torch.rand(1, 1, 8), torch.zeros(1, 1, 8)),
        feedback={1: 1},
        calibration=frames(60, 8),
        held_out=frames(40, 8),
        quantization=Quantization(quantized_io=True),
        targets="u55",
    ),
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    space = Space(folder / "space", folder / "cache")
    space.model(MODELS)
    return space, space.doit("bundle:u55", status=1).by_case


@pytest.mark.parametrize("case", ["ring", "start", "slow", "twice", "fed"])
def test_a_stream_is_right_from_its_first_call_to_its_last(built, case):
    result = built[1][case]
    assert result["verdict"] == "pass", result["message"]
    assert result["streams"] and all(one["fails_from_call"] is None for one in result["streams"])


@pytest.mark.parametrize("target", ["u55", "tosa-fp", "vgf-fp"])
def test_state_is_carried_within_a_stream_and_reset_between_them(built, target):
    space, _ = built
    space.doit(f"test:net:twice:{target}")
    outputs = np.load(space / f"build/net/twice/{target}/held_out.npz")["arr_0"]
    assert (outputs[:3] == outputs[3:]).all() and np.abs(outputs[0] - outputs[1]).max() > 0.1


def test_drift_names_the_call_at_which_the_state_left_its_range(built):
    result = built[1]["drift"]
    assert (result["blame"], result["first_bad_layer"]) == ("quantization", None)
    assert 8 <= result["streams"][0]["fails_from_call"] < 40
    assert "the state in level leaves its calibrated range" in result["message"]


def test_an_output_has_the_grid_of_the_input_that_it_feeds_and_keeps_its_name(built):
    space, results = built
    ports = results["fed"]["ports"]
    assert ports["inputs"]["1"] == ports["outputs"]["1"]
    assert {one["name"] for one in results["fed"]["comparisons"]} == {"frame", "hidden"}
    header = (space / "build/net/fed/u55/bundle/net_fed_model.h").read_text()
    assert "#define NET_FED_FEEDBACK_0_INPUT 1\n" in header and "#define NET_FED_OUTPUT_NAMED_HIDDEN 1\n" in header


def test_a_missing_start_value_is_no_pass(built):
    space, _ = built
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    result = space.doit("test:net:ring:plain", status=1).result
    (space / "targets/plain.toml").unlink()
    assert result["blame"] == "lowering" and "lacks the start value of past" in result["message"]
    assert "differs from the quantized model" in result["message"]


@needs("cmake", "g++")
def test_the_real_runtime_passes_a_sequence_in_memory_that_starts_as_random_bytes(built, tmp_path):
    space, results = built
    bundle = space / space.doit("bundle:net:cpu:tosa-fp").result["bundle"]
    assert "self-check 0" in call(build_on_executorch(bundle, tmp_path), "0")
    assert "NET_CPU_SEQUENCE_CALLS 5" in (bundle / "net_cpu_model.h").read_text()
    _, said = build_with_cmake([space / results[case]["bundle"] for case in ("ring", "fed")], tmp_path / "firmware")
    assert "warning" not in said.lower()


SIGNATURES = """
class Forgetful(nn.Module):
    last = None
    def forward(self, x):
        self.last = x if self.last is None else x + self.last
        return self.last * 2

def named(x, scale=2.0, *, shift):
    return x * scale - shift

def both():
    return {"shift": torch.ones(3), "x": torch.arange(3.0)}

def exported():
    return torch.export.export(nn.Linear(3, 2), (torch.ones(2, 3),), dynamic_shapes=[{0: torch.export.Dim("batch")}])

CASES = {
    "attribute": Case(Forgetful, (torch.ones(2),)),
    "keywords": Case(named, both, held_out=[{"x": torch.ones(3), "shift": torch.zeros(3), "id": 7}]),
    "dict": Case(lambda b: b["x"] - b["shift"], both, held_out=[{"x": torch.ones(3), "shift": torch.zeros(3)}]),
    "dynamic": Case(exported),
    "sized": Case(exported, lambda: torch.ones(5, 3), held_out=lambda: [(torch.rand(5, 3), torch.ones(5).long())]),
    "module": Case(lambda: exported().module(), lambda: torch.ones(2, 3)),
}
"""


def test_keywords_dicts_and_exported_programs(warm_space):
    warm_space.model(SIGNATURES)
    results = warm_space.doit("test:tosa-fp", status=2).by_case
    assert "keeps state in last, which export drops" in results.pop("attribute")["message"]
    assert {case: one["message"] for case, one in results.items() if one["verdict"] != "pass"} == {}
    for case, wanted in (("keywords", 2), ("dict", 1)):
        assert np.load(warm_space / f"build/net/{case}/tosa-fp/held_out.npz")["arr_0"].tolist() == [[wanted] * 3]
    assert "axis 0 of input 0 is dynamic, and was fixed at 2" in results["dynamic"]["warnings"][0]
    assert results["sized"]["warnings"] == [] and "executed" in results["sized"]["top1"]


@pytest.mark.thorough
def test_the_guide_takes_wav_files_to_a_bundle(warm_space):
    guide = (REPOSITORY / "docs/streaming.md").read_text()
    warm_space.write("models/kws.py", guide.split("```python")[1].partition("```")[0])
    for name, copy in (("streaming_kws", "_spotter"), ("_networks", "_networks")):
        shutil.copy(REPOSITORY / f"models/{name}.py", warm_space / f"models/{copy}.py")
    record = """
import os, soundfile, torch, _spotter
torch.manual_seed(1)
for folder, count in (("calibration", 5), ("held_out", 2)):
    for word in _spotter.WORDS:
        os.makedirs(f"../clips/{folder}/{word}")
        for number in range(count):
            soundfile.write(f"../clips/{folder}/{word}/{number}.wav", _spotter.say(word).numpy(), _spotter.RATE)
"""
    call(sys.executable, "-c", record, cwd=warm_space / "models")
    result = warm_space.doit("bundle:kws:u55").result
    assert result["top1"]["executed"] == 100 and [one["calls"] for one in result["streams"]] == [16] * 6
