"""Models that carry state from call to call, in buffers or from outputs to inputs."""

import numpy as np
import pytest
from support.space import Space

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

def frames(count, *shape):
    return lambda: torch.rand(count, *shape)

def case(model, *shape, calibration=40, held_out=40, **options):
    data = {"calibration": frames(calibration, *shape), "held_out": frames(held_out, *shape)}
    return Case(model, lambda: torch.rand(shape), targets="u55", **data | options)

CASES = {
    "ring": case(Ring, 1, 4, 3, cpu_ops=[]),
    "start": case(lambda: Leaky(0.5, 0.75), 1, 8),
    "drift": case(lambda: Leaky(0.95, 0.0), 1, 8, calibration=8),
    "twice": Case(
        lambda: Leaky(0.5, 0.75),
        (torch.ones(1, 8),),
        calibration=Streams([torch.ones(6, 8), torch.ones(2, 8)]),
        held_out=Streams([torch.ones(3, 8), torch.ones(3, 8)]),
    ),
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


@pytest.mark.parametrize("case", ["ring", "start", "twice", "fed"])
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
    assert 8 <= result["streams"][0]["fails_from_call"] < 30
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
