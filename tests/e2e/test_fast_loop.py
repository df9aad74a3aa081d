"""What a user who is working on one network waits for, and is told meanwhile."""

import re

import numpy as np

TRAINED = """
from _layers import Odd
from toolchain import Quantization

def trained():
    with open({log!r}, "a") as log:
        log.write("x")
    return Odd()

CASES = {{"net": Case(trained, lambda: torch.randn(1, 4), min_snr_db=5)}}
"""
LAYERS = """
import torch

class Odd(torch.nn.Module):
    def forward(self, x):
        return torch.atan2(x, x.flip(-1) + 1)
"""
LABELLED = """
def net():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.Flatten(), nn.Linear(16 * 28 * 28, 4))

def images(count):
    return lambda: list(torch.randn(count, 1, 3, 32, 32))

CASES = {"net": Case(net, lambda: torch.randn(1, 3, 32, 32), calibration=images(4), held_out=images(%d), %s)}
"""


def test_a_comment_a_tolerance_or_a_precision_trains_nothing_and_lines_stay_true(space, tmp_path):
    space.model(TRAINED.format(log=str(tmp_path / "trainings")))
    space.write("models/_layers.py", LAYERS)
    assert space.doit("test:u85").result["fallbacks"][0]["source"] == "models/_layers.py:5"

    space.edit("models/_layers.py", "class Odd", "# It has no NPU operator.\n\nclass Odd")
    run = space.doit("test:u85")
    assert (run.ran, run.result["fallbacks"][0]["source"]) == (set(), "models/_layers.py:7")
    space.edit("models/net.py", "min_snr_db=5", "min_snr_db=6")
    assert space.doit("test:u85").ran == {"list", "check"}
    space.edit("models/net.py", "min_snr_db=6", 'min_snr_db=6, quantization=Quantization("16a8w")')
    assert space.doit("quantize:u85").ran == {"list", "quantize"}
    assert (tmp_path / "trainings").read_text() == "x"

    space.edit("models/_layers.py", " + 1", " + 2")
    assert space.doit("export:u85").ran == {"list", "export"}


def test_a_comment_counts_for_a_model_that_reads_its_own_file(warm_space):
    warm_space.model('SIZE = len(open(__file__).read())\nCASES = {"a": Case(lambda x: x + SIZE, (torch.zeros(1),))}')
    for _ in range(2):
        warm_space.doit("execute:tosa-fp")
        size = len((warm_space / "models/net.py").read_text())
        assert np.load(warm_space / "build/net/a/tosa-fp/outputs.npz")["arr_0"].tolist() == [size]
        warm_space.edit("models/net.py", "CASES", "# More.\nCASES")


def test_quantize_and_lower_print_the_figures_that_test_gives(warm_space):
    warm_space.model(LABELLED % (4, "labels=[0, 1, 2, 3]"))
    quantize, lower, test = (warm_space.doit(f"{verb}:u55") for verb in ("quantize", "lower", "test"))
    assert quantize.report["results"] == lower.report["results"] == []
    decibels = [one["snr_db"] for one in test.result["comparisons"] if one["check"] == "quantization"]
    top1 = test.result["top1"]
    figures = f"{decibels[0]:.1f} dB {decibels[1]:.1f} dB {top1['quantized']:g}% ({top1['float']:g}%)"
    assert figures in " ".join(quantize.output.split())
    cost = re.search(rf"{test.result['cycles']:,} .*iB .*iB", " ".join(test.output.split())).group()
    assert cost in " ".join(lower.output.split())


def test_a_failure_is_told_before_the_samples_are_executed_and_the_verdict_is_whole(space):
    space.model(LABELLED % (200, "min_snr_db=90, max_ram=1000"))
    run = space.doit("test:u55", status=1)
    before = run.output.partition("ran execute:")[0]
    assert re.search(r"net:net:u55 will fail its quantization check: .* below 90 dB", before)
    assert re.search(r"net:net:u55 will fail its budget check: needs .* over the budget of 1,000", before)
    assert re.search(r"execute:net:net:u55: \d+ of 201 samples .*, \d+ s left", before)
    assert (run.result["blame"], run.result["ran_on"]) == ("quantization", "ethos-u-simulator")
    compared = {(one["check"], one["data"]): one["max_error"] for one in run.result["comparisons"]}
    assert compared["compiler", "held-out"] == 0


def test_no_figure_is_printed_from_a_damaged_cache(built):
    assert " dB" in built.doit("quantize:u55").output
    for blob in built.cache.glob("v1/cas/*/*"):
        if b"0_0.npy" in (content := blob.read_bytes()):
            blob.write_bytes(content[:-30])
    assert " dB" not in built.doit("quantize:u55").output
