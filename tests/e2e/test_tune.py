"""`doit tune`, the file that it writes, and a case's own metric."""

import json
import tomllib

import numpy as np
import pytest

from toolchain.config.tuning_files import load_tunings

MIXED = """
class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Conv2d(3, 6, 3)
    def forward(self, x):
        grid = self.body(x).flatten(2).sigmoid()
        return torch.cat((grid[:, :4] * 640.0, grid[:, 4:]), 1)

def images(count):
    return lambda: list(torch.rand(count, 1, 3, 12, 12))

CASES = {"head": Case(Head, lambda: torch.rand(1, 3, 12, 12), calibration=images(4), held_out=images(2))}
"""
OTHERS = """
def net():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())

CASES = {
    "fine": Case(net, lambda: torch.randn(1, 3, 8, 8)),
    "ones": Case(net, lambda: torch.ones(1, 3, 8, 8), held_out=lambda: torch.randn(1, 3, 8, 8)),
    "large": Case(net, lambda: torch.randn(1, 3, 32, 32), max_ram=20_000),
    "exacting": Case(lambda x: x.tanh(), lambda: torch.randn(8), min_snr_db=150),
}
"""
UNCONFIRMED = """
def waves(scale):
    return lambda: [torch.linspace(-1, 1, 64).roll(n) * scale for n in (1, 2)]

def case(**more):
    return Case(lambda x: x + x, lambda: torch.linspace(-1, 1, 64), calibration=waves(1), **more)

CASES = {"same": case(held_out=waves(1), min_snr_db=55), "quiet": case(held_out=waves(0.03), min_snr_db=30)}
"""
SCORED = """
def closeness(outputs, labels):
    return -sum(float((output - label["value"]).abs().max()) for output, label in zip(outputs, labels))

def samples():
    return [torch.linspace(-1, 1, 5)[None] * n / 3 for n in (1, 2, 3)]

CASES = {
    "doubled": Case(
        lambda x: x + x,
        lambda: samples()[2],
        held_out=samples,
        labels=lambda: ({"value": 2 * x} for x in samples()),
        metric=closeness,
        max_metric_drop=0.1,
        min_top1_agreement=100,
    )
}
"""


def test_a_tuning_is_found_written_and_used(warm_space):
    space, file = warm_space, warm_space / "models/net.tuning.toml"
    space.model(MIXED)
    assert "`doit tune:net:head:u55` searches" in space.doit("test:u55", status=1).result["message"]
    run = space.doit("tune:net:u55")
    assert "It is confirmed on the held-out data." in run.output and "before  fail (quantization)" in run.output
    text, stored = file.read_text(), tomllib.loads(file.read_text())["head"]["u55"]
    assert (stored["precision"], stored["layers"]["body:conv2d"], run.result["cpu_ops"]) == ("16a8w", "int8", [])
    assert space.doit("tune:net:u55").ran == set() and file.read_text() == text

    tested = space.doit("test:u55")
    assert tested.ran == set() and tested.result["tuning"] == stored
    space.doit("report:net:u55")
    assert stored["tried"][0]["settings"] in (space / "build/_report/index.html").read_text()
    space.write("sweep.toml", 'accelerators = ["ethos-u55-32"]')
    assert {one["verdict"] for one in space.doit("sweep:net").report["results"]} == {"pass"}

    space.edit("models/net.py", "self.body = nn", "self.stem = nn")
    space.edit("models/net.py", "self.body(", "self.stem(")
    assert "names the layer body:conv2d, which the model lacks" in space.doit("test:u55", status=2).output
    space.edit("models/net.py", '"head"', '"heads"')
    assert "models/net.tuning.toml: the model has no case head." in space.doit("test:u55", status=2).output


def test_a_table_that_was_written_by_hand_is_kept_or_built_on(warm_space):
    space, file = warm_space, warm_space / "team.toml"
    space.model(MIXED)
    (space / "models/net.tuning.toml").symlink_to(file)
    file.write_text(passing := '[head.u55]\nprecision = "16a8w" # Boxes.\n')
    assert space.doit("tune:u55").result["verdict"] == "pass" and file.read_text() == passing
    file.write_text(failing := "[head.u55]\n# It hurt.\nnarrow_tables = false # Twice.\n")
    assert space.doit("tune:u55").result["tuning"]["precision"] == "16a8w"
    assert file.read_text().startswith(failing) and (space / "models/net.tuning.toml").is_symlink()


def test_held_out_data_confirms_once_and_only_if_calibration_did_not_use_it(warm_space):
    warm_space.model(UNCONFIRMED)
    run = warm_space.doit("tune:tosa-int", status=1)
    assert "It is unconfirmed, for lack of held-out data that calibration did not use" in run.output
    assert "Found no tuning for net:quiet:tosa-int" in run.output
    assert list(load_tunings(warm_space.root, "models/net.py")) == [("same", "tosa-int")]


def test_the_search_never_sees_the_held_out_data(space):
    space.model(MIXED)
    space.doit("tune:net:tosa-int")
    # It draws as many random numbers as before, so the calibration data stays as it was.
    space.edit("models/net.py", "images(2)", "lambda: [1 - image for image in images(2)()]")
    again = space.doit("tune:net:tosa-int").actions("ran")
    assert again and not [action for action in again if action["task"].endswith(":measure")]


@pytest.mark.thorough
def test_what_cannot_be_tuned_changes_nothing_and_says_why(warm_space):
    warm_space.model(OTHERS)
    output = warm_space.doit("tune:net:u55", status=1).output
    assert "net:fine:u55 needs no tuning" in output and not (warm_space / "models/net.tuning.toml").exists()
    ones, large, exacting = (line for line in output.splitlines() if line.startswith("Found no tuning"))
    assert "the example inputs were the only calibration data" in ones
    assert "over the budget of 20,000" in large and "--allow-quantized-io" in large
    assert "where 150.0 dB is needed" in exacting
    assert "searches for settings" not in output

    run = warm_space.doit("tune:net:large:u55", "--allow-quantized-io")
    assert "unconfirmed" in run.output and run.result["ram_bytes"] <= 20_000
    assert load_tunings(warm_space.root, "models/net.py")["large", "u55"].quantized_io


@pytest.mark.thorough
def test_the_time_limit_stops_the_search(space):
    space.model(MIXED)
    assert "The time limit cut the search short" in space.doit("tune:net:u55", "--time-limit=0.01", status=1).output
    assert "positive number" in space.doit("tune:net:u55", "--time-limit=soon", status=3).output


def test_a_metric_is_checked_kept_in_the_baseline_and_follows_its_code(warm_space):
    space = warm_space
    space.model(SCORED)
    result = space.doit("diff", "test:u55", "--update").result
    assert result["metric"]["float"] == 0 > result["metric"]["executed"] > -0.1 and result["top1_agreement"] == 100
    assert np.load(space / "build/net/doubled/u55/held_out.npz")["arr_0"].shape == (3, 1, 5)
    assert json.loads((space / "baseline.json").read_text())["results"]["net:doubled:u55"]["metric"] < 0

    space.edit("models/net.py", "return -sum", "return -1 - sum")
    run = space.doit("diff", status=1)
    assert run.result["verdict"] == "pass" and "metric" in run.output
    space.edit("models/net.py", "max_metric_drop=0.1", "max_metric_drop=1e-6")
    assert "the quantized model's metric is -1.0" in space.doit("test:u55", status=1).result["message"]


def test_a_loud_calibration_sample_is_no_obstacle_where_it_was_set_aside_to_judge(warm_space):
    warm_space.model("""
        def waves(*scales):
            return lambda: [torch.linspace(-1, 1, 64).roll(n) * scale for n, scale in enumerate(scales)]

        example = lambda: torch.linspace(-1, 1, 64)
        more = dict(calibration=waves(3, *[1] * 15), held_out=waves(2, 1.5), min_snr_db=55)
        CASES = {"loud": Case(lambda x: x + x, example, **more)}
    """)
    result = warm_space.doit("tune:net:u55").result
    assert (result["verdict"], result["tuning"]["precision"]) == ("pass", "16a8w")
