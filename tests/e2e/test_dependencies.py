"""Whatever a model file reads is in the key of its export."""

import os

import numpy as np
import pytest
import torch

CASE = '\nCASES = {"c": Case(lambda x: x + OFFSET, lambda: torch.zeros(1))}'


def offset(space, **variables):
    space.doit("execute:net:c:tosa-fp", **variables)
    return np.load(space / "build/net/c/tosa-fp/outputs.npz")["arr_0"].item()


def as_text(name, template="{}"):
    return lambda space, value: space.write(name, template.format(value))


def as_files(space, value):
    for number in range(value):
        space.write(f"data/{number}", "")


def as_raw_floats(space, value):
    np.float32([value]).tofile(space / "value.bin")


READS = {
    "helper": ("from _helper import OFFSET", as_text("models/_helper.py", "OFFSET = {}")),
    "package": ("from mine.deep import OFFSET", as_text("mine/deep.py", "OFFSET = {}")),
    "open": ('OFFSET = float(open("value.txt").read())', as_text("value.txt")),
    "outside": ('OFFSET = float(open("../value.txt").read())', as_text("../value.txt")),
    "numpy": (
        'import numpy\nOFFSET = float(numpy.load("v.npy"))',
        lambda space, value: np.save(space / "v.npy", value),
    ),
    "torch.load": ('OFFSET = torch.load("v.pt")', lambda space, value: torch.save(value, space / "v.pt")),
    "glob": ('import glob\nOFFSET = len(glob.glob("data/*"))', as_files),
    "exists": ('import pathlib\nOFFSET = 1 + pathlib.Path("data/1").exists()', as_files),
    "optional import": (
        "try:\n    from _late import OFFSET\nexcept ImportError:\n    OFFSET = 1",
        lambda space, value: value > 1 and space.write("models/_late.py", f"OFFSET = {value}"),
    ),
    "from_file": ('OFFSET = torch.from_file("value.bin", size=1).item()', as_raw_floats),
    "declared": (
        'import os\ndepends_on("value.txt")\nOFFSET = float(os.popen("cat value.txt").read())',
        as_text("value.txt"),
    ),
}


@pytest.mark.parametrize("kind", READS)
def test_a_change_to_what_the_model_reads_reaches_its_output(warm_space, kind):
    source, provide = READS[kind]
    warm_space.model(source + CASE)
    provide(warm_space, 1)
    assert offset(warm_space) == 1
    assert warm_space.doit("execute:tosa-fp").ran == set()
    provide(warm_space, 2)
    assert offset(warm_space) == 2


def test_a_variable_counts_only_if_the_model_reads_it(space):
    space.model('import os\nOFFSET = int(os.getenv("MY_OFFSET", "1"))' + CASE)
    assert offset(space) == 1
    assert offset(space, MY_OFFSET="2", MY_OTHER="a secret") == 2
    assert "the variable MY_OFFSET changed" in space.doit("explain", "tosa-fp", MY_OFFSET="3").output
    assert space.doit("execute:tosa-fp", MY_OTHER="another", HOME="/nowhere").ran == set()


def test_an_edit_that_keeps_size_and_time_is_seen_despite_bytecode(warm_space):
    warm_space.environment.pop("PYTHONDONTWRITEBYTECODE", None)
    warm_space.model("from _helper import OFFSET" + CASE)
    warm_space.write("models/_helper.py", "OFFSET = 1")
    helper = warm_space / "models/_helper.py"
    __import__("py_compile").compile(helper)
    assert offset(warm_space) == 1
    before = helper.stat()
    warm_space.write("models/_helper.py", "OFFSET = 2")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert offset(warm_space) == 2


def test_a_file_that_changes_during_export_is_not_cached(space):
    space.write("value.txt", "1")
    space.model("""
        def inputs():
            value = float(open("value.txt").read())
            open("value.txt", "a").write("0")
            return torch.full((1,), value)
        CASES = {"c": Case(lambda x: x + 0.5, inputs)}
    """)
    assert offset(space) == 1.5
    space.write("value.txt", "1")
    assert "export" in space.doit("export").ran


def test_other_files_in_the_workspace_are_not_dependencies(space):
    space.model("from _helper import OFFSET" + CASE)
    space.write("models/_helper.py", "OFFSET = 1")
    space.doit("export:net")
    space.model("OFFSET = 5" + CASE, "neighbour")
    space.write("notes.txt", "unrelated")
    assert space.doit("export:net").ran == set()


def test_a_models_global_state_never_reaches_another(warm_space):
    warm_space.model("torch.set_default_dtype(torch.float64)\ntorch.polluted = True\nOFFSET = 1" + CASE, "a_polluter")
    warm_space.model('OFFSET = 7 + hasattr(torch, "polluted")' + CASE)
    warm_space.doit("export:a_polluter")
    assert offset(warm_space) == 7
    assert np.load(warm_space / "build/net/c/tosa-fp/outputs.npz")["arr_0"].dtype == np.float32


@pytest.mark.parametrize("place", ['"../data/size.txt"', 'Path(__file__).parents[2] / "data/size.txt"'])
def test_a_file_beside_the_workspace_is_each_checkouts_own(space, tmp_path, place):
    def checkout(job, size):
        other = space.copy(tmp_path / job / "repository")
        other.write("../data/size.txt", size)
        return other.doit("export")

    space.model(f"from pathlib import Path\nCASES = {{'a': Case(torch.neg, torch.ones(int(open({place}).read())))}}")
    checkout("one", "2")
    assert checkout("two", "3").ran == {"list", "export"}
    if ".." in place:
        assert checkout("three", "2").ran == set()
