"""`doit sweep`."""

import json
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from support.space import Space

from toolchain.config.sweep import DEFAULT_SYSTEM_CONFIGS, Grid, configurations
from toolchain.config.target_files import TargetFiles
from toolchain.reports.axis import Axis
from toolchain.reports.trade_offs import rows_of
from toolchain.spec.result import Cost, Result

MODEL = """
def network():
    return nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Conv2d(32, 4, 3))
CASES = {"a": Case(network, lambda: torch.randn(1, 3, 24, 24))}
"""
GRID = """
accelerators = ["ethos-u55-32", "ethos-u65-256", "*u85-2048"]
memory_modes = ["Shared_Sram", "No<such>mode"]

[budget]
ram = "30 KiB"
"""
FOLDER = "build/net/a/_sweep"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    space = Space(folder / "a space", folder / "cache")
    space.model(MODEL)
    space.write("sweep.toml", GRID)
    space.first = space.doit("sweep:net")
    space.rows = {row["name"]: row for row in json.loads((space / FOLDER / "sweep.json").read_text())["rows"]}
    return space


def test_it_lowers_once_for_each_tosa_specification_and_executes_every_configuration(swept):
    ran = Counter(action["stage"] for action in swept.first.actions("ran"))
    assert (ran["export"], ran["quantize"], ran["lower"], ran["compile"]) == (1, 2, 2, 6)
    assert Counter(result["ran_on"] for result in swept.first.report["results"]) == {"ethos-u-simulator": 6, None: 6}


def test_a_configuration_that_vela_refuses_is_a_row_with_its_reason(swept):
    refused = [row for row in swept.rows.values() if not row["verified"]]
    assert len(refused) == 6
    assert all("Vela refused" in row["reason"] and "No<such>mode" in row["reason"] for row in refused)
    assert refused[0]["reason"] in swept.first.output
    assert "<such>" not in (swept / FOLDER / "index.html").read_text()


def test_the_marks_and_the_plot(swept):
    rows = [row for row in swept.rows.values() if row["verified"]]
    assert {row["within_budget"] for row in rows} == {True, False}
    assert all(row["within_budget"] == (row["ram_bytes"] <= 30 * 1024) for row in rows)
    for first, second in (("cycles", "ram_bytes"), ("ram_bytes", "cycles")):
        assert min(rows, key=lambda row: (row[first], row[second]))["best"]
    points = [one for one in ElementTree.parse(swept / FOLDER / "plot.svg").iter() if "point" in one.get("class", "")]
    assert len(points) == 6
    assert sum("best" in point.get("class") for point in points) == sum(row["best"] for row in rows) < 6


def test_a_picked_target_file_builds_the_same_program_from_the_cache(swept, tmp_path):
    space = swept.copy(tmp_path / "copy")
    row = next(row for row in swept.rows.values() if row["verdict"] == "pass")
    with (space / "targets/picked.toml").open("w") as file:
        command = [space.python, "-P", "-m", "doit", "sweep:net", "--pick", row["name"]]
        subprocess.run(command, cwd=space.root, env=space.environment, stdout=file, check=True)
    run = space.doit("test:net:picked")
    assert (run.ran, run.result["cycles"], run.result["budget"]) == (set(), row["cycles"], {"ram": 30 * 1024})
    assert (space / "build/net/a/picked/model.pte").read_bytes() == (swept / row["dir"] / "model.pte").read_bytes()
    over = next(name for name, row in swept.rows.items() if row["within_budget"] is False)
    assert "it is over budget" in space.doit("sweep:net", "--pick", over, status=1).output
    assert "Did you mean u55-32." in space.doit("sweep:net", "--pick", "u55-32.Shared.Size", status=3).output


def test_the_run_fails_if_no_configuration_passes_or_the_model_crashes(swept, tmp_path):
    space = swept.copy(tmp_path / "copy")
    space.write("tight.toml", 'accelerators = ["*u55-32"]\nstrategies = ["Size"]\nbudget.ram = 1')
    assert "No configuration passes" in space.doit("sweep:net", "--sweep", "tight.toml", status=1).output
    space.edit("models/net.py", "randn(1, 3, 24, 24)", "randn(1)")
    assert "repeat: doit sweep:net:a:u55" in space.doit("sweep:net", status=2).output
    assert not (space / FOLDER / "index.html").exists()


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ('accelerators = ["ethos-u55-12"]', [], 'sweep.toml:1: no accelerator matches "ethos-u55-12". Did you mean'),
        ('strategies = ["size"]', [], "Did you mean Size?"),
        ("memory_modes = []", [], "sweep.toml:1: `memory_modes`"),
        ('arena_cache_sizes = ["lots"]', [], 'sweep.toml:1: "lots" is not a size'),
        ("", ["--sweep", "none.toml"], "none.toml: No such file"),
        ("", ["sweep:net:tosa-fp"], "no selected case has an Ethos-U target"),
    ],
)
def test_mistakes_are_named(swept, tmp_path, text, words, message):
    space = swept.copy(tmp_path / "copy")
    space.write("sweep.toml", text)
    assert message in space.doit("sweep:net", *words, status=3).output


def test_a_configuration_replaces_the_boards_strategy_and_its_system_on_another_npu(space):
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    flags = '["--optimise Size", "--verbose-graph"]'
    space.write("targets/b.toml", f'extends = "u55"\nethos_u = {{system_config = "Mine", extra_flags = {flags}}}')
    base, grid = TargetFiles(space.root)["b"], Grid(strategies=("Performance",), arena_cache_sizes=("1 KiB",))
    own, other = (configurations(grid, npu, base)[0].target.config.ethos_u for npu in ("ethos-u55-32", "ethos-u85-256"))
    assert own.extra_flags == ("--verbose-graph", "--optimise=Performance", "--arena-cache-size=1024")
    assert (own.system_config, other.system_config) == ("Mine", DEFAULT_SYSTEM_CONFIGS["u85"])
    for product, system in DEFAULT_SYSTEM_CONFIGS.items():
        assert f"--system-config={system}" in EthosUCompileSpec(f"ethos-{product}-256").compiler_flags


def test_a_wrong_result_or_one_that_leaves_work_to_the_cpu_is_never_the_best(space):
    base = TargetFiles(space.root)["u55"]
    known = {one.name: one for npu in Grid().npus[:3] for one in configurations(Grid(), npu, base)}
    figures = [(10, 90, {}), (20, 50, {}), (20, 60, {}), (1, 1, {"cpu_ops": ["aten.add.Tensor"]})]
    figures += [(1, 1, {"verdict": "fail", "blame": "compiler"}), (30, 10, {"verdict": "fail", "blame": "budget"})]
    passed = {"verdict": "pass", "ran_on": "ethos-u-simulator"}
    results = [
        Result(**passed | more, target=name, cost=Cost(cycles=cycles, ram_bytes=ram))
        for name, (cycles, ram, more) in zip(known, figures, strict=True)
    ]
    assert [(row.cycles, row.ram_bytes) for row in rows_of(known, results) if row.best] == [
        (10, 90),
        (20, 50),
        (30, 10),
    ]


@pytest.mark.parametrize("values", [[], [0.06], [17.9, 24.7], [19_149, 288_265], [1, 10**9]])
def test_an_axis_has_a_few_ticks_and_holds_its_values(values):
    axis = Axis(values, 100, 0)
    assert 1 <= len(axis.ticks) <= 10
    assert all(0 <= axis.at(value) <= 100 for value in (*values, *axis.ticks))
