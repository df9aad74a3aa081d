"""`doit diff`."""

import json

import pytest
from msgspec.structs import replace
from support.space import REPOSITORY, Space

from toolchain.config.baseline import Entry, load_baseline
from toolchain.config.settings import Thresholds
from toolchain.reports.changes import compare
from toolchain.spec.result import Comparison, Result

MODEL = """
class Sorted(nn.Module):
    def forward(self, x):
        return x.topk(4).values
def pooled():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.AvgPool2d(2, stride=3), nn.Conv2d(16, 4, 1))
CASES = {
    "pooled": Case(pooled, lambda: torch.randn(1, 3, 16, 16)),
    "add": Case(lambda x: x + 1.5, lambda: torch.randn(8)),
}
"""


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")
    space = Space(folder / "a space", folder / "cache")
    space.model(MODEL)
    assert "`doit diff --update" in space.doit("diff", status=3).output
    space.doit("diff", "test:u55", "--update")
    return space


@pytest.fixture
def space(accepted, tmp_path):
    return accepted.copy(tmp_path / "copy")


def baseline(space):
    return json.loads((space / "baseline.json").read_text())


def test_the_baseline_is_sorted_with_a_line_for_each_result_and_an_update_leaves_it_alone(space):
    text = (space / "baseline.json").read_text()
    assert [line.split('"')[1] for line in text.splitlines() if "verdict" in line] == ["net:add:u55", "net:pooled:u55"]
    assert (baseline(space)["format"], baseline(space)["tools"]["vela"]) == (1, "5.2.0")
    run = space.doit("diff")
    assert run.ran == set() and "no regression in 2 results" in run.output
    space.doit("diff", "--update")
    assert (space / "baseline.json").read_text() == text


def test_an_operator_that_falls_off_the_npu_is_a_regression_although_the_case_still_passes(space):
    space.edit("models/net.py", "nn.AvgPool2d(2, stride=3)", "Sorted()")
    run = space.doit("diff", status=1)
    assert run.verdicts == {"pooled": "pass", "add": "pass"} and run.report["exit_status"] == 1
    page = (space / "build/_report/diff.md").read_text()
    assert "| **regression** | `net:pooled:u55` | delegates | 1 | 2 |" in page
    assert "| on the CPU | none | aten.topk.default |" in page and "net:add" not in page
    space.doit("diff", "--update")
    space.doit("diff")


def test_a_slower_npu_is_a_regression_until_the_threshold_allows_it(space):
    space.write("targets/u55.toml", 'extends = "u55"\nethos_u.accelerator = "ethos-u55-32"')
    space.edit("baseline.json", '"vela": "5.2.0"', '"vela": "5.1.0"')
    run = space.doit("diff", "net:pooled:u55", status=1)
    assert run.ran == {"compile", "pack", "execute", "check"}
    assert "vela went from 5.1.0 to 5.2.0" in run.output and "net:pooled:u55  cycles" in run.output
    assert "| vela | 5.1.0 | 5.2.0 |" in (space / "build/_report/diff.md").read_text()
    space.write("lowerit.toml", "[diff]\ncycles_percent = 900\nram_percent = 900\nflash_percent = 900")
    space.doit("diff", "net:pooled:u55")
    before = baseline(space)
    space.doit("diff", "--update", "net:pooled:u55")
    assert baseline(space)["results"]["net:add:u55"] == before["results"]["net:add:u55"]
    assert baseline(space)["tools"]["vela"] == "5.1.0 and 5.2.0"


def test_what_is_no_longer_tested_is_a_regression_and_a_broken_model_is_never_accepted(space):
    before = baseline(space)
    space.edit("models/net.py", '"add":', '# "add":')
    assert "absent" in space.doit("diff", "u55", status=1).output
    space.doit("diff", "net:pooled:u55")
    space.edit("models/net.py", "def pooled", "raise ValueError('<b>|')\ndef pooled")
    space.doit("diff", status=1)
    assert "<b>" not in (space / "build/_report/diff.md").read_text()
    assert "baseline.json is unchanged" in space.doit("diff", "--update", status=2).output
    assert baseline(space) == before
    (space / "models/net.py").rename(space / "models/_gone.py")
    space.model('CASES = {"a": Case(torch.neg, lambda: torch.rand(2), targets="tosa-fp")}', "other")
    assert "2 regressions in 0 results" in space.doit("diff", status=1).output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "format 2 is unknown"),
        ('"tools"', '\n<<<<<<< HEAD\n"tools"', "merge conflict"),
        ('"pass"', '"passed"', "Invalid enum value 'passed'"),
    ],
)
def test_a_damaged_baseline_is_named_and_kept_and_leaves_no_older_page(space, old, new, message):
    space.doit("diff")
    space.edit("baseline.json", old, new)
    output = space.doit("diff", "--update", status=3).output
    assert "baseline.json: " in output and message in output
    assert new in (space / "baseline.json").read_text() and not (space / "build/_report/diff.md").exists()


def test_a_baseline_of_format_1_opens():
    stored = load_baseline(REPOSITORY / "tests/stored/baseline-1.json")
    assert stored.results["net:pooled:u55"].cycles > 0
    assert stored.encode() == (REPOSITORY / "tests/stored/baseline-1.json").read_bytes()


GOOD = Entry("pass", delegates=1, snr_db=40.0, top1=90.0, cycles=1000, ram_bytes=1000, flash_bytes=1000)
BAD = replace(GOOD, verdict="fail", blame="budget")


@pytest.mark.parametrize(
    ("before", "changes", "kinds"),
    [
        (GOOD, {"cycles": 1020, "flash_bytes": 1020, "snr_db": 39.0, "top1": 89.5}, ["change"] * 4),
        (
            GOOD,
            {"cycles": 1021, "flash_bytes": 1021, "snr_db": 38.9, "top1": 89.4, "ram_bytes": 1001},
            ["regression"] * 5,
        ),
        (GOOD, {"cycles": 900, "snr_db": None}, ["improvement"] * 2),
        (GOOD, {"verdict": "not-run", "snr_db": None, "top1": None}, ["regression"]),
        (GOOD, {"verdict": "skipped", "delegates": None}, ["regression"]),
        (GOOD, {"delegates": 0, "cycles": None}, ["regression"]),
        (GOOD, {"top1": None}, ["regression"]),
        (replace(GOOD, snr_db=None), {"snr_db": 130.0}, []),
        (replace(GOOD, snr_db=None), {"snr_db": 60.0}, ["regression"]),
        (BAD, {}, []),
        (BAD, {"blame": "compiler"}, ["regression"]),
        (BAD, {"verdict": "pass", "blame": None}, ["improvement"]),
        (BAD, {"verdict": "skipped", "blame": None, "delegates": None}, ["change"]),
    ],
)
def test_what_counts_as_a_regression(before, changes, kinds):
    assert [one.kind for one in compare({"a": before}, {"a": replace(before, **changes)}, Thresholds())] == kinds


def test_a_new_result_is_a_regression_only_if_it_fails():
    assert [(one.result, one.kind) for one in compare({}, {"a": GOOD, "b": BAD}, Thresholds())] == [
        ("b", "regression"),
        ("a", "change"),
    ]


def test_an_output_that_has_become_nan_does_not_read_as_exact():
    exact, nan = (
        Entry.of(
            Result(
                verdict="pass",
                delegates=1,
                comparisons=[Comparison("overall", 0, "example", None, None, None, error, None)],
            )
        )
        for error in (0.0, None)
    )
    assert [(one.what, one.kind) for one in compare({"a": exact}, {"a": nan}, Thresholds())] == [
        ("vs float", "regression")
    ]
