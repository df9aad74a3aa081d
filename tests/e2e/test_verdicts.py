"""Each check can fail, and takes the right blame. Faults that no real tool makes are in test_tampering.py."""

import json

import numpy as np
import pytest
from support.space import Space

CASES = """
def conv():
    return nn.Conv2d(2, 2, 1)

def image():
    return torch.randn(1, 2, 12, 12)

def lopsided(x):
    return torch.cat((x * 10000, x))[4:]

def split():
    return nn.Sequential(conv(), nn.AvgPool2d(5, stride=4, padding=2), conv())

class Skip(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = conv()

    def forward(self, x):
        return torch.cat((x, torch.relu(self.conv(x))), dim=1)

def lossy(**expect):
    return Case(lopsided, lambda: torch.randn(4), seed=1, **expect)

def exact(**expect):
    return Case(conv, image, seed=1, **expect)

KNOWN = ExpectedFailure("one scale for both halves", blame="quantization")
CASES = {
    "good": exact(aten_ops=["conv2d"], edge_ops=["aten.convolution.default"], delegates=1, cpu_ops=[],
                  quantize_nodes=True, steps=1, min_cosine=0.99, max_relative_error=0.05),
    "snr": lossy(),
    "tight_snr": exact(min_snr_db=90),
    "cosine": exact(min_cosine=1),
    "relative_error": exact(max_relative_error=1e-6),
    "held_out": Case(conv, lambda: torch.ones(1, 2, 12, 12), held_out=lambda: [10 * image()]),
    "calibrated": Case(conv, lambda: torch.ones(1, 2, 12, 12), held_out=lambda: [image()],
                       calibration=lambda: (image() for _ in range(8))),
    "against_float": exact(against="float", atol=1e-6),
    "dropped_relu": Case(Skip, image),
    "aten": exact(aten_ops=["linear"]),
    "edge": exact(edge_ops=["conv2d"]),
    "quantize_nodes": exact(quantize_nodes=False),
    "delegates": exact(delegates=2),
    "not_rejected": exact(cpu_ops=["convolution"]),
    "on_cpu": Case(split, image, seed=1, cpu_ops=[]),
    "split": Case(split, image, seed=1, delegates=2, without_rules="wide_stride", cpu_ops=["avg_pool2d"]),
    "undelegated": Case(lambda x: nn.functional.avg_pool2d(x, 1, 4), image),
    "waived": lossy(waive={"quantization": "lopsided on purpose"}),
    "expected": lossy(fails=KNOWN),
    "unexpected_pass": exact(fails=KNOWN),
    "fails_otherwise": exact(fails=KNOWN, delegates=2),
    "fails_besides": lossy(fails=KNOWN, delegates=2),
    "expected_crash": Case(conv, lambda: torch.ones(1), fails=ExpectedFailure("bad shape", stage="export")),
    "crashes_elsewhere": Case(conv, lambda: torch.ones(1), fails=ExpectedFailure("bad shape", stage="lower")),
    "skipped": exact(skip="not today"),
    "overridden": exact(delegates=5, on={"u55": Expect(delegates=4), "plain": Expect(delegates=1)}),
}
"""
OUTCOMES = {
    "good": ("pass", None, ""),
    "snr": ("fail", "quantization", "below 20 dB"),
    "tight_snr": ("fail", "quantization", "below 90 dB"),
    "cosine": ("fail", "quantization", "cosine"),
    "relative_error": ("fail", "quantization", "relative error"),
    "held_out": ("fail", "quantization", "the only calibration data"),
    "calibrated": ("pass", None, ""),
    "against_float": ("fail", "lowering", "differs from the float model"),
    "dropped_relu": ("fail", "lowering", "differs from the quantized model"),
    "aten": ("fail", "placement", "the exported graph has no linear"),
    "edge": ("fail", "placement", "the edge graph has no conv2d"),
    "quantize_nodes": ("fail", "placement", "expected no quantize node"),
    "delegates": ("fail", "placement", "expected 2 delegates, found 1"),
    "not_rejected": ("fail", "placement", "expected on the CPU, but not there: convolution"),
    "on_cpu": ("fail", "placement", "not expected on the CPU: aten.avg_pool2d.default"),
    "split": ("pass", None, ""),
    "undelegated": ("fail", "placement", "nothing was delegated"),
    "waived": ("pass", None, ""),
    "expected": ("expected-failure", "quantization", "one scale for both halves"),
    "unexpected_pass": ("fail", "quantization", "declared to fail"),
    "fails_otherwise": ("fail", "placement", "expected 2 delegates"),
    "fails_besides": ("fail", "placement", "expected 2 delegates"),
    "expected_crash": ("expected-failure", None, "bad shape"),
    "crashes_elsewhere": ("error", None, "export"),
    "skipped": ("skipped", None, "not today"),
    "overridden": ("pass", None, ""),
}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdicts")
    space = Space(folder / "space", folder / "cache")
    space.model(CASES)
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    return space, space.doit("test:plain", status=2)


@pytest.mark.parametrize("case", OUTCOMES)
def test_verdict_and_blame(judged, case):
    space, run = judged
    result = run.by_case[case]
    verdict, blame, words = OUTCOMES[case]
    assert (result["verdict"], result["blame"]) == (verdict, blame), result["message"]
    assert words in result["message"]
    assert json.loads((space / result["dir"] / "result.json").read_text()) == result


def test_a_result_says_where_it_ran_and_what_was_waived(judged):
    _, run = judged
    split = run.by_case["split"]
    assert (split["ran_on"], split["delegates"], split["cpu_ops"]) == (
        "ethos-u-simulator",
        2,
        ["aten.avg_pool2d.default"],
    )
    assert split["cycles"] > run.by_case["good"]["cycles"] > 0
    assert run.by_case["undelegated"]["ran_on"] == "cpu"
    assert run.by_case["undelegated"]["fallbacks"][0]["source"] == "models/net.py:50"
    assert run.by_case["waived"]["waived"] == {"quantization": "lopsided on purpose"}


def test_a_failure_comes_with_its_log_and_the_command_that_repeats_it(judged):
    space, run = judged
    assert "log:    build/net/snr/plain/run.log\n  repeat: doit test:net:snr:plain" in run.output
    again = space.doit("test:net:snr:plain", status=1)
    assert again.ran == set()
    space.doit("test:net:expected:plain", "test:net:skipped:plain", "test:net:expected_crash:plain", status=0)


@pytest.mark.parametrize("line", ["ram = 100", 'flash = "1 KiB"', "cycles = 10"])
def test_a_budget_can_be_exceeded(judged, line):
    space, _ = judged
    space.write("targets/small.toml", f'extends = "plain"\n[budget]\n{line}')
    result = space.doit("test:net:good:small", status=1).result
    assert result["blame"] == "budget"
    assert line.split()[0] in result["message"].lower()


def test_a_rewrite_is_listed_and_can_be_turned_off(space):
    space.model(
        'CASES = {"c": Case(nn.AdaptiveAvgPool2d(1), lambda: torch.arange(24.0).reshape(2, 3, 2, 2), delegates=1)}'
    )
    assert [one["name"] for one in space.doit("test:u55").result["rewrites"]] == ["global_pool_as_mean"]
    means = np.load(space / "build/net/c/u55/outputs.npz")["arr_0"].ravel()
    np.testing.assert_allclose(means, [1.5, 5.5, 9.5, 13.5, 17.5, 21.5], atol=0.2)
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    result = space.doit("test:plain", status=1).result
    assert (result["rewrites"], result["blame"]) == ([], "placement")
