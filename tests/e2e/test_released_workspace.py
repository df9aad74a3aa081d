"""A workspace and its cache, as the release b4eb9f8 left them, open and build after the upgrade steps.

stored/workspace-1.tar.xz was made by that release: `lowerit init`, a model, two tasks in dodo.py, sweep.toml and
lowerit.toml, and then `doit ship`, `doit bundle wrappers sweep` and `doit diff --update`.
"""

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
    space.keys = [path.name for path in space.cache.glob("v1/ac/*/*")]
    # The upgrade steps: a task must not have a command's name, and a bundle needs data or a waiver.
    assert "choose another name" in space.doit("ship", status=3).output
    space.edit("dodo.py", "task_graph", "task_my_graph")
    space.edit("models/example.py", "delegates=1", "delegates=1, waive={'quantization': 'it has no data'}")
    return space


def test_its_own_task_ships_a_program_that_passes(released):
    (released / "shipped.pte").unlink()
    assert released.doit("ship").result["verdict"] == "pass"
    assert (released / "shipped.pte").read_bytes() == (released / FOLDER / "model.pte").read_bytes()


def test_its_baseline_sweep_and_bundle(released):
    assert "no regression" in released.doit("diff").output
    assert "is not as a build wrote it" not in released.doit("sweep", "bundle").output
    assert (released / FOLDER / "bundle/model.pte").read_bytes() == (released / FOLDER / "model.pte").read_bytes()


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
