"""A run that confirms the last run's lookups, or starts work early, sees all that a careful one would."""

import shutil

import pytest

ARM_TEST = """
import torch
from executorch.backends.arm.test.tester.test_pipeline import TosaPipelineFP

class Net(torch.nn.Module):
    def forward(self, x):
        return x + 1

def test_add():
    TosaPipelineFP(Net(), (torch.ones(3),), "torch.ops.aten.add.Tensor").run()
"""


@pytest.fixture
def idle(built):
    for _ in range(2):
        assert built.doit("test:u55").ran == set()
    return built


def test_files_that_were_edited_or_lost_since_are_restored(idle):
    intact, folder = idle.built_files(), idle / "build/net/conv/u55"
    (folder / "model.pte").write_bytes(bytes((folder / "model.pte").stat().st_size))
    (folder / ".lower.stamp").unlink()
    assert idle.doit("test:u55").ran == set()
    assert idle.built_files() == intact and (folder / ".lower.stamp").exists()


def test_an_action_whose_entry_has_left_the_cache_runs_again(idle):
    shutil.rmtree(idle.cache / "v1/ac")
    assert {"list", "export", "check"} <= idle.doit("test:u55").ran


def test_an_entry_that_another_workspace_has_replaced_is_taken(space, tmp_path):
    space.model(
        'import os\nN = int.from_bytes(os.urandom(6))\nCASES = {"add": Case(lambda x: x + N, lambda: torch.ones(2))}'
    )
    for _ in range(3):
        space.doit("export")
    before, other = space.built_files(), space.copy(tmp_path / "elsewhere")
    other.doit("export", "-a")
    assert space.doit("export").ran == set()
    assert before != space.built_files() == other.built_files()


def test_a_test_that_is_exported_while_it_is_listed_ends_as_it_is_written_now(space):
    space.write("models/test_one.py", ARM_TEST)
    assert space.doit("test:test_one:test_add").result["verdict"] == "pass"
    space.edit("models/test_one.py", "x + 1", "x * 2")
    assert "aten.add.Tensor" in space.doit("test:test_one:test_add", status=1).result["message"]
    space.edit("models/test_one.py", "def test_add", "def test_product")
    assert "no case of test_one matches test_add" in space.doit("test:test_one:test_add", status=3).output
    assert not [name for name in space.built_files() if "/test_add/" in name]


def test_a_case_that_crashed_last_time_runs_once_as_it_is_now_and_only_if_selected(space):
    space.model(
        f"def bad(x):\n    open({str(space / 'calls')!r}, 'a').write('.')\n    raise ValueError('first')\n"
        'CASES = {"bad": Case(bad, lambda: torch.ones(2)), "good": Case(torch.neg, lambda: torch.ones(2))}'
    )

    def calls_in(selector, status):
        (space / "calls").write_text("")
        run = space.doit(selector, "-n", "2", status=status)
        return run, len((space / "calls").read_text())

    once = calls_in("test:tosa-fp", 2)[1]
    assert calls_in("test:tosa-fp", 2)[1] == once > 0
    space.edit("models/net.py", "first", "second")
    assert "ValueError: second" in calls_in("test:tosa-fp", 2)[0].output
    run, calls = calls_in("test:net:good:tosa-fp", 0)
    assert calls == 0 and run.result["case"] == "good"
    calls_in("test:tosa-fp", 2)
    space.edit("models/net.py", "Case(bad,", "Case(torch.abs,")
    assert len(calls_in("test:tosa-fp", 0)[0].verdicts) == 2
