"""What reruns after each kind of change, and what must not."""

import json
import re
import shutil

import numpy as np

from scripts.services.processes import free_port
from toolchain.config.built_in import PACKAGE

EVERY_STAGE = {"list", "export", "rewrite", "quantize", "lower", "compile", "pack", "execute", "check"}
BOARD = 'extends = "u55"\n[ethos_u]\naccelerator = "ethos-u55-{}"\n'


def test_a_first_run_executes_every_stage(prebuilt):
    actions = json.loads((prebuilt / "build/last-run.json").read_text())["actions"]
    assert {action["stage"] for action in actions if action["outcome"] == "ran"} == EVERY_STAGE


def test_a_second_run_executes_nothing_and_imports_no_torch(built):
    built.environment["LOWERIT_REMOTE_CACHE"] = f"http://127.0.0.1:{free_port()}"
    run = built.doit("test:u55", python_options=["-X", "importtime"], LOWERIT_REMOTE_READ_ONLY="1")
    assert run.ran == set()
    assert run.verdicts == {"conv": "pass", "add": "pass"}
    imported = set(re.findall(r"\| +(\w+)$", run.output, re.MULTILINE))
    assert "doit" in imported
    assert not imported & {"torch", "executorch", "numpy", "rich", "urllib3"}


def test_a_comment_reruns_nothing(built):
    built.edit("models/net.py", "CASES", "# A remark that moves every line.\nCASES")
    assert built.doit("test:u55").ran == set()
    assert [case["line"] for case in json.loads((built / "build/net/cases.json").read_text())["cases"]] == [6, 7]


def test_an_edit_to_one_case_rebuilds_that_case_alone(built):
    built.edit("models/net.py", "Conv2d(2, 3, 3)", "Conv2d(2, 4, 3)")
    run = built.doit("test:u55")
    later = [action for action in run.actions("ran") if action["stage"] not in ("list", "export")]
    assert {action["case"] for action in later} == {"conv"}
    assert run.ran == EVERY_STAGE
    assert np.load(built / "build/net/conv/u55/outputs.npz")["arr_0"].shape == (1, 4, 4, 4)


def test_a_new_mac_count_reruns_nothing_before_compile(built):
    built.write("targets/board.toml", BOARD.format(256))
    assert built.doit("test:net:conv:board").ran == {"compile", "pack", "execute", "check"}
    built.write("targets/board.toml", BOARD.format(32))
    assert 'accelerator went from "ethos-u55-256" to "ethos-u55-32"' in built.doit("explain", "net:conv:board").output
    assert built.doit("test:net:conv:board").ran == {"compile", "pack", "execute", "check"}
    assert b"ethos-u55-32" in (built / "build/net/conv/board/model.pte").read_bytes()


def test_a_tolerance_or_a_budget_reaches_check_alone(built):
    built.edit("models/net.py", "torch.randn(8))", "torch.randn(8), steps=2)")
    assert built.doit("test:u55").ran == {"list", "check"}
    built.write("targets/board.toml", 'extends = "u55"\n[budget]\ncycles = 1_000_000')
    assert built.doit("test:board").ran == {"check"}


def test_a_budget_of_memory_that_is_met_executes_nothing_again(built):
    built.write("targets/board.toml", 'extends = "u55"\n[budget]\nram = "1 MiB"')
    assert built.doit("test:board").ran == {"compile", "check"}


def test_new_input_values_do_not_lower_a_float_graph_again(space):
    space.model('CASES = {"add": Case(lambda x: x + 1, lambda: torch.ones(3))}')
    space.doit("test:tosa-fp")
    space.edit("models/net.py", "ones", "zeros")
    assert "lower" not in space.doit("test:tosa-fp").ran
    assert np.load(space / "build/net/add/tosa-fp/outputs.npz")["arr_0"].tolist() == [1, 1, 1]


def test_the_content_of_a_vela_ini_is_in_the_key_and_its_path_is_not(built):
    import ethosu.vela

    shutil.copy(f"{ethosu.vela.__path__[0]}/../config_files/Arm/vela.ini", built / "targets/my chip.ini")
    built.write("targets/board.toml", 'extends = "u55"\n[ethos_u]\nvela_ini = "my chip.ini"')
    before = built.doit("test:net:conv:board").result
    assert b"my chip" not in (built / "build/net/conv/board/model.pte").read_bytes()
    built.edit("targets/my chip.ini", "OffChipFlash_clock_scale=0.125", "\toffchipflash_clock_scale = 0.005 ; slow")
    run = built.doit("test:net:conv:board")
    assert "compile" in run.ran
    assert run.result["cycles"] > before["cycles"]


def test_damaged_files_are_restored_from_the_cache(built):
    intact = built.built_files()
    folder = built / "build/net/conv"
    (folder / "u55/model.pte").write_bytes(intact["build/net/conv/u55/model.pte"][:100])
    (folder / "u55/delegate-0.tosa").unlink()
    (folder / "u55/result.json").write_text("{}")
    (folder / "exported.pt2").write_bytes(bytes(len(intact["build/net/conv/exported.pt2"])))
    assert built.doit("test:u55").ran == set()
    assert built.built_files() == intact


def test_a_damaged_cache_is_rebuilt(built):
    intact = built.built_files()
    for blob in built.cache.glob("v1/cas/*/*"):
        blob.write_bytes(b"damaged")
    built.write("targets/board.toml", BOARD.format(256))
    assert built.doit("test:net:conv:board").result["verdict"] == "pass"
    shutil.rmtree(built / "build")
    built.doit("test:u55")
    assert built.built_files() == intact


def test_a_second_checkout_gets_everything_from_the_cache(built, tmp_path):
    other, files = built.copy(tmp_path / "elsewhere/deeper"), built.built_files()
    shutil.rmtree(built.root)
    assert other.doit("test:u55").ran == set()
    assert other.built_files() == files


def test_artifacts_hold_no_path_and_do_not_vary(built, tmp_path):
    other = built.copy(tmp_path / "elsewhere", tmp_path / "empty cache")
    other.doit("test:u55")
    assert other.built_files() == built.built_files()
    for content in built.built_files().values():
        assert str(tmp_path).encode() not in content
        assert str(PACKAGE).encode() not in content


def test_a_failed_rebuild_leaves_no_older_file(built):
    built.edit("models/net.py", "randn(1, 2, 6, 6)", "randn(1, 5, 6, 6)")
    built.doit("lower:u55", status=2)
    assert not [name for name in built.built_files() if "/conv/" in name]
    assert "build/net/add/u55/model.pte" in built.built_files()


def test_rebuilding_an_early_stage_withdraws_what_came_from_its_old_output(built):
    built.edit("models/net.py", "x + 1.5", "x * 1.5")
    built.doit("export")
    assert [name for name in built.built_files() if "/add/" in name] == ["build/net/add/exported.pt2"]


def test_a_target_that_changes_its_backend_leaves_nothing_of_the_old_one(built):
    built.write("targets/board.toml", 'extends = "u55"')
    built.doit("test:net:add:board")
    built.write("targets/board.toml", 'extends = "tosa-fp"')
    built.doit("lower:net:add:board")
    names = {name.rpartition("/")[2] for name in built.built_files() if "/board/" in name}
    assert names == {"delegate-0.tosa", "model.pte"}
    built.doit("test:net:add:board")
    assert names < {name.rpartition("/")[2] for name in built.built_files() if "/board/" in name}


def test_new_input_values_withdraw_what_was_made_from_the_old_ones(built):
    built.edit("models/net.py", "torch.randn(8)", "torch.rand(8)")
    built.doit("export")
    assert [name for name in built.built_files() if "/add/" in name] == ["build/net/add/exported.pt2"]


def test_older_files_are_withdrawn_even_if_their_stamps_are_lost(built):
    built.edit("models/net.py", "torch.randn(8))", 'torch.randn(8), waive={"quantization": "it has no data"})')
    built.doit("bundle:net:add:u55")
    for stamp in built.root.glob("build/net/add/**/.*.stamp"):
        stamp.unlink()
    built.edit("models/net.py", "x + 1.5", "x * 1.5")
    built.doit("export")
    assert [name for name in built.built_files() if "/add/" in name] == ["build/net/add/exported.pt2"]


def test_a_new_case_leaves_the_others_files_but_a_changed_or_removed_one_loses_its_own(built):
    before = built.built_files()
    built.edit("models/net.py", "CASES = {", 'CASES = {\n    "new": Case(torch.neg, lambda: torch.ones(2)),')
    built.doit("export:net:new")
    assert {name for name, data in before.items() if built.built_files().get(name) != data} == {"build/net/cases.json"}
    built.edit("models/net.py", "torch.randn(8))", "torch.randn(8), delegates=9)")
    built.edit("models/net.py", '"new":', '"newer":')
    built.doit("export:net:newer")
    assert {name.split("/")[2] for name in built.built_files()} == {"cases.json", "conv", "newer"}
