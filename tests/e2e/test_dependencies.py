"""Whatever a model file reads is in the key of its export."""

import json
import os
import sqlite3

import h5py
import numpy as np
import pytest
import safetensors.numpy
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


def as_many_files(space, value):
    for number in range(40):
        space.write(f"parts/{number}", str(value * (number == 37)))


def as_link(space, value):
    space.write(f"runs/{value}/run/v", str(value))
    space.write(f"runs/{value}/name", str(value))
    (space / "runs/latest").unlink(missing_ok=True)
    (space / "runs/latest").symlink_to(f"{value}/run")


def as_safetensors(space, value):
    safetensors.numpy.save_file({"w": np.float32([value])}, space / "w.safetensors")


def as_hdf5(space, value):
    with h5py.File(space / "v.h5", "w") as file:
        file.attrs["v"] = value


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
    "threads": (
        'from concurrent.futures import ThreadPoolExecutor\nread = lambda n: float(open(f"parts/{n}").read())\n'
        "OFFSET = sum(ThreadPoolExecutor(4).map(read, range(40)))",
        as_many_files,
    ),
    "made folder": (
        'import os\nos.makedirs("made", exist_ok=True)\nOFFSET = 1 + len(os.listdir("made"))',
        lambda space, value: value > 1 and space.write("made/new", ""),
    ),
    "link": ('import pathlib\nOFFSET = float((pathlib.Path("runs/latest").resolve() / "v").read_text())', as_link),
    "link and chdir": ('import os\nos.chdir("runs/latest")\nOFFSET = float(open("v").read())', as_link),
    "link and parent": ('OFFSET = float(open("runs/latest/../name").read())', as_link),
    "storage": (
        'OFFSET = torch.empty(0).set_(torch.UntypedStorage.from_file("value.bin", nbytes=4)).item()',
        as_raw_floats,
    ),
}
# Python cannot see these reads.
NATIVE_READS = {
    "load_file": (
        'from safetensors.torch import load_file\nOFFSET = load_file("w.safetensors")["w"].item()',
        as_safetensors,
    ),
    "safe_open": (
        'from safetensors import safe_open\nOFFSET = safe_open("w.safetensors", "pt").get_tensor("w").item()',
        as_safetensors,
    ),
    "sqlite": (
        'import sqlite3\nbase = sqlite3.connect("file:v.db?mode=ro", uri=True)\n'
        '(OFFSET,) = base.execute("pragma user_version").fetchone()',
        lambda space, value: sqlite3.connect(space / "v.db").execute(f"pragma user_version = {value}").close(),
    ),
    "h5py": ('import h5py\nOFFSET = int(h5py.File("v.h5").attrs["v"])', as_hdf5),
    "ctypes": (
        'import ctypes, os\nOFFSET = float(os.read(ctypes.CDLL(None).open(b"value.txt", 0), 9))',
        as_text("value.txt"),
    ),
    "shell": ('import os\nOFFSET = float(os.popen("cd deep && cat value.txt").read())', as_text("deep/value.txt")),
    "ls": ('import os\nOFFSET = len(os.popen("ls data").readlines())', as_files),
    "test -e": ('import os\nOFFSET = 1 + (os.system("test -e data/1") == 0)', as_files),
    "process pool": (
        "import pathlib\nfrom concurrent.futures import ProcessPoolExecutor\nwith ProcessPoolExecutor(1) as pool:\n"
        '    OFFSET = float(pool.submit(pathlib.Path("value.txt").read_text).result())',
        as_text("value.txt"),
    ),
    "data loader": (
        'read = lambda batch: float(open(f"parts/{batch[0]}").read())\n'
        "OFFSET = sum(torch.utils.data.DataLoader(range(40), num_workers=1, collate_fn=read))",
        as_many_files,
    ),
}


@pytest.mark.parametrize("kind", READS | NATIVE_READS)
def test_a_change_to_what_the_model_reads_reaches_its_output(warm_space, kind):
    source, provide = (READS | NATIVE_READS)[kind]
    warm_space.model(source + CASE)
    provide(warm_space, 1)
    assert offset(warm_space) == 1
    assert warm_space.doit("execute:tosa-fp").ran == set()
    provide(warm_space, 2)
    assert offset(warm_space) == 2


def test_a_folder_that_the_case_itself_made_is_watched(space):
    space.model("""
        import os
        def inputs():
            os.makedirs("made", exist_ok=True)
            return torch.tensor([1.0 + len(os.listdir("made"))])
        CASES = {"c": Case(lambda x: x + x, inputs)}
    """)
    assert offset(space) == 2
    space.write("made/new", "")
    assert offset(space) == 4


def observed(space):
    return json.loads((space / "build/net/c/.export.stamp").read_text())["current"]["observed"]


@pytest.mark.parametrize("kind", ["threads", "data loader"])
def test_every_file_of_many_is_recorded(warm_space, kind):
    warm_space.model((READS | NATIVE_READS)[kind][0] + CASE)
    as_many_files(warm_space, 1)
    warm_space.doit("export")
    assert {f"file:parts/{number}" for number in range(40)} <= observed(warm_space).keys()


@pytest.mark.parametrize("kind", ["threads", "storage", "link", "made folder", *NATIVE_READS])
def test_where_only_python_is_observed_nothing_is_stale_either(space, kind):
    source, provide = (READS | NATIVE_READS)[kind]
    space.model(f"{source}\nCASES = {{str(int(OFFSET)): Case(torch.neg, ())}}")
    for value in (1, 2):
        provide(space, value)
        assert "observed only in Python" in space.doit("_list", LOWERIT_OBSERVE="python").output
        assert json.loads((space / "build/net/cases.json").read_text())["cases"][0]["name"] == str(value)


def test_where_only_python_is_observed_the_result_says_so_and_a_plain_model_is_cached(space):
    space.model("OFFSET = 1" + CASE)
    for ran in (True, False):
        run = space.doit("test:tosa-fp", LOWERIT_OBSERVE="python")
        assert bool(run.ran) == ran and "observed only in Python" in run.result["warnings"][0]


def test_no_firmware_is_written_once_the_weights_are_gone(warm_space):
    warm_space.model(NATIVE_READS["load_file"][0] + CASE)
    as_safetensors(warm_space, 1)
    bundle = warm_space / warm_space.doit("bundle:tosa-fp").result["bundle"]
    (warm_space / "w.safetensors").unlink()
    assert "w.safetensors" in warm_space.doit("bundle:tosa-fp", status=2).result["message"]
    assert not bundle.exists()


def test_a_plain_model_depends_on_nothing_of_this_machine(space):
    space.model("""
        import os, tempfile
        with tempfile.TemporaryDirectory() as folder:
            torch.save(1, f"{folder}/draft.pt")
            os.rename(f"{folder}/draft.pt", f"{folder}/v.pt")
            OFFSET = torch.load(f"{folder}/v.pt")
        CASES = {"c": Case(lambda: nn.Linear(2, 2), lambda: torch.ones(2))}
    """)
    space.doit("export")
    assert [question for question in observed(space) if ":/" in question or question.startswith("folder:")] == []
    assert space.doit("export").ran == set()


@pytest.mark.parametrize(
    "source",
    [
        'OFFSET = float(open(f"{torch.hub.get_dir()}/v").read())',
        "import multiprocessing\nwith multiprocessing.Pool(1) as pool:\n"
        '    OFFSET = float(pool.apply(__import__("os").getenv, ["XDG_CACHE_HOME"])[-1])',
    ],
    ids=["by torch", "in a worker"],
)
def test_a_variable_that_is_read_for_the_model(warm_space, source):
    warm_space.model(source + CASE)
    for value in (1, 2):
        warm_space.write(f"../{value}/torch/hub/v", str(value))
        assert offset(warm_space, XDG_CACHE_HOME=str(warm_space.root.parent / str(value))) == value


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
