"""A workspace and its cache, as the release b4eb9f8 left them, work unchanged.

stored/workspace-1.tar.xz was made by that release: `lowerit init`, a model, two tasks in dodo.py, sweep.toml and
lowerit.toml, and then `doit ship`, `doit bundle wrappers sweep` and `doit diff --update`.
"""

import json
import sys
import tarfile

import pytest
from support.space import REPOSITORY, Space, call

from toolchain.engine.cache.store import Store

FOLDER = "build/example/small/my-board"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(REPOSITORY / "tests/stored/workspace-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    space = Space(folder / "workspace", folder / "cache")
    space.files, space.keys = space.built_files(), [path.name for path in space.cache.glob("v1/ac/*/*")]
    return space


def without_additions(new, old):
    """A later release may add fields, at any depth."""
    if isinstance(old, dict):
        return {name: without_additions(new[name], value) for name, value in old.items()}
    if isinstance(old, list):
        return [without_additions(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_its_own_task_runs_and_gets_the_same_program(released):
    before = (released / "shipped.pte").read_bytes()
    (released / "shipped.pte").unlink()
    assert "will run because lowerit changed" in released.doit("explain", "export").output
    assert released.doit("ship").result["verdict"] == "pass"
    assert (released / "shipped.pte").read_bytes() == before
    assert (released / FOLDER / "delegate-0.tosa").read_bytes() == released.files[f"{FOLDER}/delegate-0.tosa"]


def test_its_task_named_graph_comes_before_our_command(released):
    assert "digraph" not in released.doit("graph").output
    assert (released / "my-graph").exists()


def test_its_results_keep_every_field(released):
    # The float model's last digit depends on the processor.
    stored = released.files[f"{FOLDER}/result.json"]
    old = json.loads(stored, parse_float=lambda text: pytest.approx(float(text), rel=1e-4))
    # That release booked two transposes to the convolution, for which Vela's own table has 138 cycles.
    old["cost"]["layers"][0]["cycles"], old["cost"]["layers"][1]["cycles"] = 138, 192
    new = released.doit("test").result
    assert without_additions(new, old) == old


def test_its_baseline_sweep_and_bundle(released):
    assert "no regression in 1 result" in released.doit("diff").output
    released.doit("sweep", "bundle")
    now = released.built_files()
    grown = ("CMakeLists.txt", "example_small_model.h", "example_small_self_check.c", "manifest.json")
    cmake, header, self_check, manifest = (f"{FOLDER}/bundle/{name}" for name in grown)
    added = {"build/_report/diff.md", *(f"{FOLDER}/bundle/example_small_infer.{suffix}" for suffix in ("h", "cpp"))}
    assert now.keys() == released.files.keys() | added
    kept = [name for name in released.files if "/bundle/" in name or name.endswith(("sweep.json", ".toml", ".pte"))]
    assert len(kept) > 10
    assert {name for name in kept if now[name] != released.files[name]} == {cmake, header, self_check, manifest}
    for name in (cmake, header):
        assert set(released.files[name].splitlines()) < set(now[name].splitlines())
    old, new = (json.loads(files[manifest]) for files in (released.files, now))
    old["sha256"] = {name: digest for name, digest in old["sha256"].items() if name not in grown}
    assert without_additions(new, old) == old


def test_its_wrappers_pass(released):
    output = call(sys.executable, "-m", "pytest", "build/_wrappers", cwd=released.root, env=released.environment)
    assert "1 passed" in output


def test_its_cache_opens_whole_and_its_build_folder_is_cleaned(released):
    released.doit("gc")
    store = Store(str(released.cache))
    records = [record for key in released.keys for record in store.entry(key).records]
    assert len(records) > 10 and all(store.holds(digest) for record in records for digest in record.blobs)
    released.doit("clean")
    assert [name for name in released.built_files() if "__pycache__" not in name] == []
