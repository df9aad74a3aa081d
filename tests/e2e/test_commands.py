"""doit's own commands and options, and ours."""

import os
import pty
import subprocess
import sys

import pytest
from support.space import TWO_CASES

ADD = "test:net:add:tosa-fp"
STAGES = {"list", "export", "rewrite", "lower", "execute", "check"}


@pytest.fixture
def space(space):
    space.model(TWO_CASES)
    return space


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tset:net"], "there is no verb, command or task tset. Did you mean test?"),
        (["test:nett"], "Did you mean net?"),
        (["lower:add[k=3]"], "dodo.py reads no variable lower:add[k"),
        ([ADD, "rewrites=false"], "dodo.py reads no variable rewrites"),
        ([ADD, "--nonsense"], "--nonsense"),
        (["explain", "nothing"], "no model or target matches"),
        (["clean", "test:net:k=3"], "dodo.py reads no variable test:net:k"),
        (["info", "nothing"], "nothing"),
        (["clean", "test:nothing"], "no model or target matches"),
        (["gc", "--max-size", "lots"], "is not a size"),
    ],
)
def test_bad_usage_exits_with_3_and_builds_nothing(space, words, message):
    assert message in space.doit(*words, status=3).output
    assert not list(space.root.glob("build/net/*/"))


def test_list_shows_verbs_without_importing_models_and_cases_on_request(space):
    assert "test       check everything" in space.doit("list").output
    assert not space.cache.joinpath("v1/ac").exists()
    space.doit(ADD)
    lines = space.doit("list", "--all", "--status").output.split("\n")
    assert {"U test:net:add:tosa-fp", "R test:net:conv:u55"} <= {line.strip() for line in lines}
    assert "_lower:net:add:u55" in space.doit("list", "--private").output
    assert "lower:net:conv:u85" in space.doit("list", "--all", "lower:u85").output


def test_info_shows_a_stages_files_and_state(space):
    before = space.doit("info", "_pack:net:add:u55", status=1).output
    assert "build/net/add/u55/skeleton.pte" in before
    assert "build/net/add/u55/model.pte" in before
    space.doit("_pack:net:add:u55")
    assert "up-to-date" in space.doit("info", "lower:net:add:u55").output


def test_always_and_forget_rerun_and_clean_does_not(space):
    space.doit(ADD)
    assert space.doit(ADD, "-a", "-n", "1").ran == STAGES
    space.doit("forget", "_lower:net:add:tosa-fp")
    assert space.doit(ADD).ran == {"lower"}
    space.doit("forget", ADD)
    assert space.doit("-n", "2", ADD, "--continue").ran == STAGES
    space.write("build/net/notes.txt", "mine")
    space.doit("clean", "--dry-run")
    assert (space / "build/net/add/tosa-fp/model.pte").exists()
    space.doit("clean", "test:net:add")
    assert not (space / "build/net/add").exists()
    space.doit("clean")
    assert [path.name for path in (space / "build").rglob("*")] == ["net", "notes.txt"]
    assert space.doit(ADD).ran == set()


def test_no_continue_stops_and_says_what_was_not_reached(space):
    space.edit("models/net.py", "randn(1, 2, 6, 6)", "randn(1)")
    run = space.doit("test:tosa-fp", "--no-continue", "-n", "1", status=2)
    assert run.verdicts == {"conv": "error"}
    assert "1 not reached" in run.output


def test_explain_names_the_ingredient(space):
    assert "has not been built here" in space.doit("explain", ADD).output
    space.doit(ADD)
    assert "6 of 6 steps are cached" in space.doit("explain", ADD).output
    space.edit("models/net.py", "1.5", "2.5")
    assert "will run because models/net.py changed" in space.doit("explain", ADD).output
    space.doit(ADD)
    assert "its key last changed because the input graph.pt2 changed" in space.doit("explain", ADD).output


def test_gc_keeps_what_was_used_last(space):
    def size():
        return sum(path.stat().st_size for path in space.cache.glob("v1/[ac]*/*/*"))

    space.doit(ADD)
    limit = size()
    space.doit("test:net:conv:tosa-fp")
    space.doit(ADD)
    space.doit("gc", "--max-size", str(limit))
    assert size() <= limit
    assert space.doit(ADD).ran == set()
    assert "lower" in space.doit("test:net:conv:tosa-fp").ran
    space.doit("gc", "--max-size", "0")
    assert size() == 0


def test_a_users_task_may_depend_on_selectors_and_built_files(space):
    space.write(
        "dodo.py",
        """
        from doit import get_var
        NAME = get_var("name", "copy")
        def task_ship():
            return {"task_dep": ["test:net:a*:tosa-fp"], "file_dep": ["build/net/add/u55/model.pte"],
                    "actions": [f"cp build/net/add/u55/model.pte {NAME}.pte"], "targets": [f"{NAME}.pte"]}
        def task_broken():
            return {"actions": ["false"]}
        """,
    )
    space.edit("models/net.py", "torch.randn(8))", "torch.randn(8), waive={'quantization': 'a test'})")
    assert space.doit("ship", "name=mine").verdicts == {"add": "pass"}
    assert (space / "mine.pte").read_bytes() == (space / "build/net/add/u55/model.pte").read_bytes()
    assert "-- ship" in space.doit("ship", "name=mine").output
    assert "ship" in space.doit("list").output
    space.doit(ADD, "broken", status=1)
    space.edit("models/net.py", "randn(8),", "randn(8), delegates=9,")
    space.doit("ship", status=1)
    assert not (space / "copy.pte").exists()


@pytest.mark.thorough
def test_doctor_executes_on_each_runner_and_says_how_to_get_the_rest(space):
    lines = [" ".join(line.split()) for line in space.doit("doctor", VK_DRIVER_FILES="/none.json").output.split("\n")]
    assert "Vela and the Ethos-U simulator ok executed on ethos-u-simulator" in lines
    assert "observing reads ok in the kernel, for every thread and subprocess" in lines
    assert any(line.startswith("VGF on Vulkan missing") and "apt-get install" in line for line in lines)


def test_watch_builds_again_after_an_edit(space):
    watcher = space.start("watch", ADD)

    def until_waiting():
        return "".join(iter(lambda: (line := watcher.stdout.readline()).startswith("Watching") or line or True, True))

    try:
        assert "1 passed" in until_waiting()
        space.edit("models/net.py", "randn(8))", "randn(8), delegates=9)")
        assert "expected 9 delegates" in until_waiting()
    finally:
        watcher.terminate()
        watcher.wait()


def test_a_terminal_gets_a_bar_and_a_pipe_plain_lines_and_neither_the_libraries_noise(space):
    space.edit("models/net.py", "CASES", 'print("chatter")\nCASES')
    piped = space.doit("test:net:add:u55").output
    assert "ran compile:net:add:u55" in piped
    assert not any(noise in piped for noise in ("\x1b", "chatter", "Network summary"))
    assert "chatter" in (space / "build/net/add/export.log").read_text()
    assert "Network summary" in (space / "build/net/add/u55/compile.log").read_text()

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "doit", "test:net:add:u85"]
    process = subprocess.Popen(command, cwd=space.root, env=space.environment | {"TERM": "xterm"}, stdout=theirs)
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(ours, 4096)
    assert process.wait() == 0
    assert b" ran, 3 cached" in shown
    assert b"ran compile" not in shown
