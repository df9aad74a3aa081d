"""Observation in cases that need a fork server of their own, which with toy stages starts at once."""

import signal
import sys

import msgspec
import pytest

from toolchain.engine.cache.action import Action
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.step import Rule
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers import sockets
from toolchain.engine.workers.connector import Servers
from toolchain.engine.workers.local import LocalExecutor
from toolchain.engine.workers.protocol import Image

STAGE = "def run(job):\n    exec(job.params(str), {'__name__': 'model'})"
# A filter that refuses seccomp(2) itself, as a container's profile may.
REFUSING = """
import ctypes, os, struct
number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
rows = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code, libc = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows)), ctypes.CDLL(None)
libc.prctl(*map(ctypes.c_long, (38, 1, 0, 0, 0)))
libc.prctl(*map(ctypes.c_long, (22, 2)), struct.pack("HP", len(rows), ctypes.addressof(code)))
"""


class Bench:
    def __init__(self, folder):
        self.root, self.store = folder / "root", Store(str(folder / "cache"))
        self.root.mkdir()

    def run(self, code):
        servers = Servers(Packages(self.store.memo, {}), OwnCode(self.store.memo), self.store.location)
        rule = Rule("toy", "toy:run", Image("toy", ("toy",), ("toy",)), {}, observed=True)
        action = Action(rule.function, msgspec.Raw(msgspec.json.encode(code)), {}, {})
        return LocalExecutor(self.store, str(self.root), servers, jobs=1, timeout=60).run(rule, action)

    def holds(self, finished):
        return Probes(str(self.root), self.store.memo, Packages(self.store.memo, {})).hold(finished.record.observed)


@pytest.fixture
def bench(tmp_path, monkeypatch, own_servers):
    (tmp_path / "stages").mkdir()
    (tmp_path / "stages/toy.py").write_text(STAGE)
    monkeypatch.setenv("XDG_RUNTIME_DIR", own_servers)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stages"))
    yield Bench(tmp_path)
    sockets.retire("", wait=10)


def test_a_record_does_not_hold_once_pythonpath_leads_to_another_copy(bench, tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / name / "mine").mkdir(parents=True)
        (tmp_path / name / "mine/__init__.py").write_text(f"NAME = {name!r}")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/stages:{tmp_path}/one")
    finished = bench.run("import mine")
    assert finished.cacheable and bench.holds(finished)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/stages:{tmp_path}/two")
    assert not bench.holds(finished)


def test_a_subprocess_counts_with_its_script_its_data_and_its_packages(bench):
    (bench.root / "script.py").write_text("import natsort\nopen('data').read()")
    (bench.root / "data").write_text("1")
    finished = bench.run(f"import subprocess\nsubprocess.run([{sys.executable!r}, '-P', 'script.py'], check=True)")
    assert finished.cacheable and {"file:script.py", "file:data", "package:natsort"} <= finished.record.observed.keys()


def test_a_file_that_a_subprocess_changes_after_reading_it_is_not_cached(bench):
    (bench.root / "data").write_text("1")
    assert not bench.run("import os\nos.system('cat data; echo 2 >> data')").cacheable
    assert bench.run("import os\nos.system('echo 2 > own; cat own')").cacheable


def test_an_action_starts_again_if_the_server_that_observes_it_is_killed(bench):
    (bench.root / "data").write_text("1")
    once = (
        f"import os\nif not os.path.exists('once'):\n    open('once', 'w')\n    os.kill(os.getppid(), {signal.SIGKILL})"
    )
    finished = bench.run(f"{once}\nopen('data').read()")
    assert "file:data" in finished.record.observed


def test_a_machine_that_refuses_seccomp_says_so(bench, tmp_path):
    (tmp_path / "stages/sitecustomize.py").write_text(REFUSING)
    plain, native = bench.run("open('/dev/null')"), bench.run("import os\nos.system('true')")
    assert plain.record.limitation == "seccomp is refused (Operation not permitted)"
    assert plain.cacheable and not native.cacheable
