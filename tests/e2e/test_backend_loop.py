"""The loop of one who edits Arm's backend: what reruns, which pass is named, and debugging."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.space import Space

from scripts.checkout import PASSES, Checkout

TABLES, TABLE_LINE = f"{PASSES}/insert_table_ops.py", "            x = torch_op(x)\n"
MODEL = """
CASES = {
    "table": Case(lambda x: torch.tanh(x + x), lambda: torch.randn(4), targets="tosa-int"),
    "sum": Case(lambda x: x + 1, lambda: torch.randn(4), targets="tosa-int"),
}
"""


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop")
    space, checkout = Space(folder / "space", folder / "cache"), Checkout(folder / "checkout")
    space.model(MODEL)
    with tempfile.TemporaryDirectory(dir="/tmp") as servers:
        space.environment |= checkout.variables | {"XDG_RUNTIME_DIR": servers}
        space.doit("test")
        yield space, lambda line: checkout.edit(TABLES, TABLE_LINE, f"{TABLE_LINE}            {line}\n")
        space.doit("shutdown")


def test_a_comment_reruns_nothing(loop):
    space, add = loop
    add("# Why.")
    assert space.doit("test").ran == set()


def test_wrong_values_rerun_only_the_caller_and_name_the_pass(loop):
    space, add = loop
    path = add("x = x / 2")
    assert f"will run because {path} changed" in space.doit("explain", "net:table").output
    run = space.doit("test", status=1)
    ran = {(action["stage"], action["case"]) for action in run.actions("ran")}
    assert ran == {(stage, "table") for stage in ("lower", "execute", "check", "diagnose", "blame")}
    bad = run.by_case["table"]["first_bad_pass"]
    assert (bad["name"], bad["file"], run.verdicts["sum"]) == ("InsertTableOpsPass", str(path), "pass")
    before, after = ((space / f"build/net/table/tosa-int/{side}-pass.txt").read_text() for side in ("before", "after"))
    assert "lowerit.lookup" in before and "tosa.TABLE" in after and "InsertTableOpsPass" in run.output
    assert "with the operators tanh" in space.doit("shrink:net:table").output


def test_a_crash_names_the_pass_and_line_and_opens_in_the_debugger(loop):
    space, add = loop
    path = add("print('entries:', len(x)); breakpoint(); 1 / 0")
    result = space.doit("test:net:table", status=2).result
    bad = result["first_bad_pass"]
    assert "1 / 0" in Path(bad["file"]).read_text().splitlines()[bad["line"] - 1]
    assert result["message"].startswith(f"{path}:{bad['line']}: lower: InsertTableOpsPass raised")
    assert "add --foreground" in result["message"]
    command = [sys.executable, "-P", "-m", "doit", "test:net:table", "--pdb"]
    typed = "p len(x) + 1\ncontinue\np len(x) + 2\ncontinue\n"
    shown = subprocess.run(command, cwd=space.root, env=space.environment, input=typed, text=True, capture_output=True)
    assert shown.returncode == 2 and "entries: 256" in shown.stdout
    assert "(Pdb) 257" in shown.stdout and "(Pdb) 258" in shown.stdout


def test_a_backend_that_does_not_import_stops_only_what_needs_it(loop):
    space, add = loop
    path = add("(")
    space.model(MODEL.replace("x + 1", "x + 2"))
    run = space.doit("test:net:sum", status=2)
    assert f"{path}:" in run.result["message"] and "fails to import: SyntaxError" in run.result["message"]
    assert run.result["stage"] == "quantize" and "export" in {action["stage"] for action in run.actions("ran")}


@pytest.mark.parametrize(("before", "processes"), [("", 1), ("globals()['LEFT'] = object(); ", 2)])
def test_a_worker_outlives_a_pass_that_raises_unless_that_has_left_state(loop, before, processes):
    space, add = loop
    add(f"{before}raise ValueError(__import__('os').getpid())")
    messages = [space.doit("test:net:table", "-n", "1", status=2).result["message"] for _ in range(3)]
    assert len(set(messages[1:])) == processes
