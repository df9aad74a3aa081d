"""Optimizations, channels-last programs, and tuning for cycles and flash."""

import json

import numpy as np
from support.space import needs

from toolchain.config.tuning_files import load_tunings

CAMERA = """
from toolchain import Quantization

def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(1, 32, 7, 2), nn.ReLU(), nn.Conv2d(32, 3, 1))

def case(**more):
    image, integers = lambda: torch.randn(1, 1, 24, 24), Quantization(quantized_io=True)
    return Case(net, image, seed=1, quantization=integers, waive={"quantization": "a test"}, **more)

CASES = {"first": case(), "last": case(channels_last=True)}
"""
GROWING = """
net, image = lambda: nn.Conv2d(3, 16, 1), lambda: torch.randn(1, 3, 16, 16)
CASES = {"plain": Case(net, image, seed=1, without_rules="more_channels move_as_convolution")}
CASES["free"] = Case(net, image, seed=1, max_flash=None)
"""
DENSE = """
def samples(count):
    return lambda: list(torch.randn(count, 1, 64))

def net():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32))

CASES = {"c": Case(net, lambda: torch.randn(1, 64), calibration=samples(64), held_out=samples(8))}
"""


def test_forms_that_win_are_kept_unless_they_break_a_budget(warm_space):
    warm_space.model(CAMERA)
    result = warm_space.doit("test:net:first:u55").result
    saved = {one["name"]: (one["node"], one["cycles_saved"] > 0) for one in result["optimizations"]}
    assert saved == {"pad_inside_convolution": ("conv2d", True), "more_channels": ("conv2d", True)}
    assert [layer["node"] for layer in result["cost"]["layers"]][:2] == ["conv2d", "conv2d_1"]

    warm_space.model(GROWING)
    plain, grown = (warm_space.doit(f"test:net:{case}:u85").result for case in ("plain", "free"))
    assert grown["flash_bytes"] > plain["flash_bytes"] and grown["cycles"] < plain["cycles"]
    warm_space.edit("models/net.py", "max_flash=None", f"max_flash={plain['flash_bytes']}")
    assert warm_space.doit("test:net:free:u85").result["cycles"] == plain["cycles"]


@needs("qemu-system-arm", "arm-none-eabi-gcc")
def test_channels_last_changes_the_bundles_order_and_no_value(warm_space):
    warm_space.model(CAMERA)
    results = warm_space.doit("bundle:net:u55", "--firmware").by_case
    first, last = (np.load(warm_space / f"build/net/{case}/u55/outputs.npz")["arr_0"] for case in ("first", "last"))
    assert np.array_equal(first, last) and results["last"]["cycles"] < results["first"]["cycles"]
    (output,) = json.loads((warm_space / results["last"]["bundle"] / "manifest.json").read_text())["outputs"]
    assert (output["shape"], output["layout"]) == ([1, 3, 10, 10], "channels_last")
    first, last = (np.fromfile(warm_space / one["bundle"] / "golden_output_0.bin", np.int8) for one in results.values())
    assert np.array_equal(first.reshape(3, 100).T.ravel(), last)
    assert list(results["last"]["cost"]["ram"]) == ["scratch"]


def test_tune_meets_a_budget_of_flash_and_then_minimizes_cycles(warm_space):
    warm_space.model(DENSE)
    untuned = warm_space.doit("test:u55").result
    warm_space.edit("models/net.py", "samples(8)", f"samples(8), max_flash={untuned['flash_bytes'] - 1000}")
    fitted = warm_space.doit("tune:u55").result
    run = warm_space.doit("tune:u55", "--minimize", "cycles")
    assert run.result["cycles"] < fitted["cycles"] < untuned["cycles"] and "on calibration data" in run.output
    assert set(load_tunings(warm_space.root, "models/net.py")["c", "u55"].weight_steps) == {"0:linear", "2:linear"}
    assert warm_space.doit("test:u55").ran == set()
    assert "it takes cycles, ram or flash" in warm_space.doit("tune:u55", "--minimize", "power", status=3).output


def test_four_bit_weights_take_less_flash_and_unmeasured_ones_are_never_coarsened(warm_space):
    warm_space.model("""
        from toolchain import Quantization
        net, x = lambda: nn.Linear(64, 128), lambda: torch.randn(1, 64)
        CASES = {name: Case(net, x, quantization=Quantization(name), min_snr_db=15) for name in ("int8", "8a4w")}
    """)
    flash = {case: one["cost"]["flash"]["NPU weights"] for case, one in warm_space.doit("test:u55").by_case.items()}
    assert flash["8a4w"] < 0.65 * flash["int8"]
    assert "passes, and stays as it is" in warm_space.doit("tune:net:int8:u55", "--minimize=flash").output
