"""`--shard` and `doit merge`."""

import shutil

import pytest
from support.space import REPOSITORY, Space

from toolchain.plan.shards import Shard

MODEL = """
def case(**options):
    return Case(torch.neg, lambda: torch.arange(4.0), targets="tosa-fp u55", **options)
CASES = {name: case() for name in "abcdefg"}
CASES |= {"failing": case(delegates=2), "idle": case(skip="later")}
"""
PAGES = ("index.html", "junit.xml", "summary.md")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    space = Space(folder / "whole", folder / "cache")
    space.model(MODEL)
    space.model("raise ValueError('broken')", "broken")
    space.run = space.doit("report", status=2)
    space.shards, space.artifacts = [], folder / "artifacts"
    for index in (1, 2, 3):
        job = space.copy(folder / f"job {index}")
        space.shards.append(job.doit("report", "--shard", f"{index}/3", status=2))
        shutil.copytree(job / "build/_shards", space.artifacts / f"job {index}")
    return space


@pytest.fixture
def merger(whole, tmp_path):
    space = whole.copy(tmp_path / "merger", tmp_path / "empty cache")
    shutil.copytree(whole.artifacts, space / "artifacts")
    return space


def test_three_shards_cover_each_case_exactly_once_with_all_its_targets(whole):
    def cases(run):
        return [(one["case"], one["target"]) for one in run.report["results"] if one["case"]]

    assert sorted(pair for run in whole.shards for pair in cases(run)) == sorted(cases(whole.run))
    own = [{case for case, _ in cases(run)} for run in whole.shards]
    assert all(own) and sum(map(len, own)) == 9
    for run, names in zip(whole.shards, own, strict=True):
        assert {action["case"] for action in run.report["actions"]} - {None} == names - {"idle"}


def test_the_merged_report_equals_the_unsharded_one(whole, merger):
    run = merger.doit("merge", "artifacts", status=2)
    assert run.report["results"] == whole.run.report["results"]
    assert len(run.report["actions"]) == len(whole.run.report["actions"])
    assert "repeat: doit report:net:failing:tosa-fp" in run.output
    for page in PAGES:
        assert (merger / "build/_report" / page).read_text() == (whole / "build/_report" / page).read_text()


def test_anything_but_one_whole_set_is_refused_and_leaves_no_report(merger):
    def refusal(*words):
        run = merger.doit("merge", *words, status=3)
        assert run.report is None and not (merger / "build/_report/junit.xml").exists()
        return run.output

    merger.doit("merge", "artifacts", status=2)
    assert "the shard 2/3 is missing" in refusal("artifacts/job 1", "artifacts/job 3")
    assert "build/_shards: No such file" in refusal()
    assert "dodo.py: not a shard's results" in refusal("dodo.py")
    shutil.copy(merger / "artifacts/job 1/shard-1-of-3.json", merger / "copy.json")
    assert "are both the shard 1/3" in refusal("artifacts", "copy.json")
    merger.edit("copy.json", '"count":3', '"count":4')
    assert "different numbers of shards" in refusal("artifacts", "copy.json")


def test_shards_of_another_commit_are_refused(whole, merger):
    merger.environment["LOWERIT_CACHE"] = str(whole.cache)
    merger.edit("models/broken.py", "broken", "still broken")
    merger.doit("report", "--shard", "2/3", status=2)
    output = merger.doit("merge", "artifacts/job 1", "build/_shards", "artifacts/job 3", status=3).output
    assert "different selectors, models or cases" in output


def test_a_shard_without_a_case_succeeds_and_still_counts(whole, tmp_path):
    space = whole.copy(tmp_path / "copy")
    runs = [space.doit("test:net:a", "--shard", f"{index}/2") for index in (1, 2)]
    assert sorted(len(run.report["results"]) for run in runs) == [0, 2]
    assert space.doit("merge").report["results"] == space.doit("test:net:a").report["results"]


@pytest.mark.parametrize("text", ["0/3", "4/3", "2", "a/b", ""])
def test_a_bad_shard_is_a_usage_error(whole, tmp_path, text):
    assert "write I/N" in whole.copy(tmp_path / "copy").doit("test", f"--shard={text}", status=3).output


def test_the_split_is_even_and_never_changes():
    sizes = [sum(Shard(index, 16).holds(f"m{n % 150}", f"c{n}") for n in range(8000)) for index in range(1, 17)]
    assert sum(sizes) == 8000 and max(sizes) < 1.2 * min(sizes)
    assert [index for index in range(1, 101) if Shard(index, 100).holds("div", "ones")] == [98]


def test_shards_of_format_1_merge(space):
    run = space.doit("merge", str(REPOSITORY / "tests/stored"))
    assert [(one["target"], one["verdict"]) for one in run.report["results"]] == [("tosa-fp", "pass"), ("u55", "pass")]


LAZY = """
def inputs(name):
    return torch.ones(__import__("_late").SIZE if name == "a" else 2)
from _early import FUNCTION
CASES = {name: Case(FUNCTION, lambda name=name: inputs(name), targets="board") for name in "ab"}
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("models/_early.py", "neg", "abs", "different versions of models/_early.py"),
        ("targets/board.toml", "true", "false", "different versions of the target board"),
        ("models/_late.py", "2", "3", "models/_late.py has changed since"),
    ],
)
def test_shards_from_before_and_after_an_edit_are_refused(warm_space, file, old, new, message):
    warm_space.model(LAZY)
    warm_space.write("models/_early.py", "from torch import neg as FUNCTION")
    warm_space.write("models/_late.py", "SIZE = 2")
    warm_space.write("targets/board.toml", 'extends = "tosa-fp"\nrewrites = true')
    first = next(index for index in (1, 2) if Shard(index, 2).holds("net", "a"))
    warm_space.doit("export", "--shard", f"{first}/2")
    warm_space.edit(file, old, new)
    warm_space.doit("export", "--shard", f"{3 - first}/2")
    assert message in warm_space.doit("merge", status=3).output
    warm_space.doit("export", "--shard", f"{first}/2")
    warm_space.doit("merge")
