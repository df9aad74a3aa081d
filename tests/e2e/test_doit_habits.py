"""What doit's users expect of any doit project."""

import pytest
from support.space import Space, call

TASKS = """
from doit import get_var
from doit.tools import result_dep

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

def task_greet():
    return {"actions": [lambda: note(get_var("who"))]}
def task_find():
    return {"actions": [lambda: {"file_dep": ["build/net/add/u55/verdict.json"], "task_dep": ["export:net:conv"]}]}
def task_ship():
    return {"actions": [lambda: note("shipped")], "calc_dep": ["find"]}
def task_flash():
    return {"actions": [lambda: note("flashed")], "file_dep": ["build/net/add/u55/model.pte", "a/b/c/d/model.pte"]}
def task_link():
    return {"actions": [lambda: note("linked")], "file_dep": ["linked.vela"]}
def task_follow():
    return {"actions": [lambda: note("followed")], "uptodate": [result_dep("export:net:add")]}
"""


@pytest.fixture
def tasks(built):
    with (built / "dodo.py").open("a") as file:
        file.write(TASKS)
    return built


def notes(space):
    return (space / "notes").read_text().split()


@pytest.mark.parametrize("way", [["-k"], ["-f", "../dodo.py"]])
def test_from_a_subfolder(tasks, way):
    tasks.doit("greet", "who=me")
    below = Space(tasks / "models", tasks.cache)
    assert "2 passed. Actions: 0 ran" in below.doit(*way, "test:u55").output
    assert "bundle" in below.doit("list", *way).output
    assert all("steps are cached" in below.doit(*words).output for words in ([*way, "explain"], ["explain", *way]))
    below.doit(*way, "greet", "who=you")
    assert notes(tasks) == ["me", "you"]
    assert "greet -> " in tasks.doit("dumpdb").output


def test_a_program_that_imports_dodo_py_does_not_start_doit(space):
    assert call(space.python, "-c", "import dodo; print('imported')", "list", cwd=space.root) == "imported\n"


@pytest.mark.parametrize(
    ("name", "basename", "words", "advice"),
    [
        ("diff", None, ["diff"], "Please choose another name"),
        ("tune", None, ["tune"], "dodo.py: the task tune has the name of the verb `doit tune`; rename it"),
        ("mine", "graph", ["list"], "dodo.py: the task graph has the name of the command `doit graph`; rename it"),
    ],
)
def test_a_task_with_the_name_of_a_verb_or_a_command_is_refused(space, name, basename, words, advice):
    space.write("dodo.py", f"def task_{name}():\n    return {dict(actions=['touch mine'], basename=basename or name)}")
    assert advice in space.doit(*words, status=3).output
    assert not (space / "mine").exists()


def test_help_names_the_verbs_and_their_options(space):
    assert all("bundle    test, and write" in space.doit(word).output for word in ("help", "--help"))
    assert "--time-limit" in space.doit("tune", "--help").output
    assert "--time-limit" not in space.doit("test:u55", "-h").output
    assert all("CmdOption" not in space.doit(word, "--help").output for word in ("test", "run", "diff", "gc", "watch"))


def test_each_option_works_or_is_refused(built):
    assert 'skip="why"' in built.doit("ignore", "test:net", status=3).output
    assert "build/last-run.json" in built.doit("-r", "json", "test:u55", status=3).output
    assert built.doit("-o", "said.txt", "test:u55").output == ""
    assert "2 passed" in (built / "said.txt").read_text()


def test_what_calc_dep_names_is_built_and_must_pass(tasks):
    tasks.doit("clean")
    tasks.doit("ship")
    assert (tasks / "build/net/conv/exported.pt2").exists()
    tasks.edit("models/net.py", "torch.randn(8))", "torch.randn(8), max_ram=1)")
    tasks.doit("ship", status=1)
    assert notes(tasks) == ["shipped"]


def test_a_task_gets_a_program_only_once_it_has_passed(tasks):
    (tasks / "linked.vela").symlink_to("build/net/add/u55/delegate-0.vela")
    tasks.write("a/b/c/d/model.pte", "Not ours.")
    tasks.doit("clean")
    assert "its accuracy was not measured" in tasks.doit("flash", status=2).output
    tasks.edit("models/net.py", "torch.randn(8))", "torch.randn(8), waive={'quantization': 'a test'})")
    assert tasks.doit("flash").result["verdict"] == "pass"
    tasks.edit("models/net.py", "torch.randn(8),", "torch.randn(8), max_ram=1,")
    assert tasks.doit("link", status=1).result["blame"] == "budget"
    assert "its verdict is fail" in tasks.doit("--single", "link", status=2).output
    tasks.edit("models/net.py", "max_ram=1", "max_ram=1, fails=ExpectedFailure('too large', blame='budget')")
    assert "its verdict is expected-failure" in tasks.doit("link", status=2).output
    assert notes(tasks) == ["flashed"]


def test_result_dep_follows_the_files_of_a_selector(tasks):
    for _ in range(2):
        tasks.doit("follow")
    assert notes(tasks) == ["followed"]
    tasks.edit("models/net.py", "1.5", "2.5")
    tasks.doit("follow")
    assert notes(tasks) == ["followed"] * 2


def test_the_cache_keeps_to_its_size_unasked(built):
    def size():
        return sum(path.stat().st_size for path in (built.cache / "v1/cas").rglob("*") if path.is_file())

    limit = size()
    built.write("lowerit.toml", f"cache_size = {limit}")
    assert "Freed" not in built.doit("test:u55").output
    assert "to keep it within cache_size" in built.doit("test:net:add:tosa-int").output
    assert size() <= limit
    assert built.doit("test:net:add:tosa-int").ran == set()


def test_a_failure_says_what_where_and_what_to_do(built):
    built.edit("models/net.py", "torch.randn(8))", "torch.randn(8), min_snr_db=90)")
    lines = built.doit("test:net:add:u55", status=1).output.partition("FAIL net:add:u55")[2].splitlines()[1:7]
    assert [line.partition(":")[0].strip() for line in lines] == ["what", "where", "to do", "to do", "log", "repeat"]


def test_an_older_executorch_is_refused_by_name(built, tmp_path):
    info = tmp_path / "site-packages/executorch-1.5.1.dist-info"
    info.mkdir(parents=True)
    (info / "RECORD").write_text("executorch/__init__.py,,\n")
    output = built.doit("test:u55", status=3, PYTHONPATH=str(info.parent)).output
    assert "ExecuTorch 1.5.1 is not supported" in output and " ran " not in output
