"""Observation in cases that need a fork server of their own, which with toy stages starts at once."""

import os
import signal
import socket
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


PRELUDE = """
import os, pathlib, shutil, tempfile
def attempt(call, *arguments):
    try:
        call(*arguments)
    except OSError:
        return False
    return True
"""
IN_SCRATCH = {
    "symlink": "os.symlink(os.path.abspath('data/w'), f'{t}/w')",
    "relative symlink": "os.symlink(os.path.relpath('data/w', t), f'{t}/w')",
    "symlink to a folder": "os.symlink(os.path.abspath('data'), f'{t}/d'); os.symlink('d/w', f'{t}/w')",
    "renamed symlink": "os.symlink(os.path.abspath('data/w'), f'{t}/v'); os.rename(f'{t}/v', f'{t}/w')",
    "symlink in a renamed folder": "os.mkdir(f'{t}/a'); os.symlink(os.path.abspath('data/w'), f'{t}/a/w'); "
    "os.rename(f'{t}/a', f'{t}/b'); t += '/b'",
    "symlink by ln": "os.system(f'ln -s \"$(pwd)/data/w\" {t}/w')",
    "hard link": "os.link('data/w', f'{t}/w')",
    "copy": "shutil.copy('data/w', t)",
}
# Each leaves the workspace as it found it, and learns only from an error whether data/flag is there.
BY_ERROR = [
    "attempt(os.mkdir, 'data/flag') and os.rmdir('data/flag')",
    "attempt(open, 'data/flag', 'x') and os.remove('data/flag')",
    "attempt(os.symlink, 'w', 'data/flag') and os.remove('data/flag')",
    "attempt(os.link, 'data/w', 'data/flag') and os.remove('data/flag')",
    "attempt(os.rmdir, 'data/flag')",
    "attempt(os.open, 'data/flag', os.O_WRONLY)",
    "attempt(os.chdir, 'data/flag')",
    "attempt(os.statvfs, 'data/flag')",
    "attempt(open, 'data/flag/new', 'w')",
]


@pytest.mark.parametrize("observer", ["kernel", "python"])
def test_a_file_counts_however_it_is_brought_into_a_temporary_folder(bench, monkeypatch, observer):
    monkeypatch.setenv("LOWERIT_OBSERVE", observer)
    monkeypatch.delenv("PWD", raising=False)  # A shell looks at that folder.
    (bench.root / "data").mkdir()
    for kind, code in IN_SCRATCH.items():
        (bench.root / "data/w").write_text("1")
        finished = bench.run(f"{PRELUDE}with tempfile.TemporaryDirectory() as t:\n    {code}; open(t + '/w').read()")
        assert finished.cacheable == ((observer, kind) != ("python", "symlink by ln")), kind
        assert bench.holds(finished) and not [question for question in finished.record.observed if "/tmp" in question]
        (bench.root / "data/w").write_text("2")
        assert not (finished.cacheable and bench.holds(finished)), kind


@pytest.mark.parametrize("observer", ["kernel", "python"])
def test_what_the_error_of_a_call_tells_counts(bench, monkeypatch, observer):
    monkeypatch.setenv("LOWERIT_OBSERVE", observer)
    (bench.root / "data").mkdir()
    (bench.root / "data/w").touch()
    for code in BY_ERROR:
        without = bench.run(PRELUDE + code)
        assert without.cacheable and bench.holds(without), code
        (bench.root / "data/flag").touch()
        assert not bench.holds(without), code
        with_flag = bench.run(PRELUDE + code)
        assert with_flag.cacheable and bench.holds(with_flag), code
        (bench.root / "data/flag").unlink()
        assert not bench.holds(with_flag), code


def test_a_file_that_could_not_be_made_anew_counts_when_it_is_then_read(bench):
    (bench.root / "w").write_text("1")
    finished = bench.run(PRELUDE + "attempt(open, 'w', 'x'); open('w').read()")
    (bench.root / "w").write_text("2")
    assert finished.cacheable and not bench.holds(finished)


@pytest.mark.parametrize(
    ("code", "is_cached"),
    [
        ("attempt(os.mkdir, 'new')", False),
        ("attempt(os.remove, 'data/w')", False),
        ("os.makedirs('new', exist_ok=True); pathlib.Path('other').mkdir(exist_ok=True)", True),
        ("tempfile.mkstemp(dir='.'); tempfile.mkdtemp(dir='.')", True),
        (
            "with tempfile.TemporaryDirectory(dir='.') as t:\n"
            "    os.rename('data', f'{t}/d'); open(f'{t}/d/w').read(); os.rename(f'{t}/d', 'data')",
            False,
        ),
        (
            "import socket\nwith socket.create_server(('127.0.0.1', 0)) as s:\n"
            "    socket.create_connection(s.getsockname())",
            False,
        ),
    ],
)
def test_a_run_that_the_next_might_not_repeat_is_not_cached(bench, code, is_cached):
    (bench.root / "data").mkdir()
    (bench.root / "data/w").touch()
    assert bench.run(PRELUDE + code).cacheable == is_cached


def test_a_program_that_the_model_starts_may_read_any_variable(bench, monkeypatch):
    finished = bench.run("import os\nos.system('echo $GAIN')")
    monkeypatch.setenv("OLDPWD", "/another/terminal")
    assert finished.cacheable and bench.holds(finished)
    monkeypatch.setenv("GAIN", "2")
    assert not bench.holds(finished)


def test_native_code_of_the_users_may_read_any_variable(bench, monkeypatch):
    finished = bench.run("import ctypes\nctypes.CDLL(None).getenv(b'GAIN')")
    assert finished.cacheable and bench.holds(finished)
    monkeypatch.setenv("GAIN", "2")
    assert not bench.holds(finished)


def test_a_model_that_can_read_the_clock_holds_for_a_day(bench, monkeypatch):
    with_clock, without = bench.run("from datetime import date"), bench.run("import tempfile, logging")
    assert with_clock.cacheable and bench.holds(with_clock)
    monkeypatch.setattr("time.strftime", lambda form: "another day")
    assert bench.holds(without) and not bench.holds(with_clock)


@pytest.mark.parametrize("observer", ["kernel", "python"])
def test_what_another_program_answers_is_not_cached(bench, monkeypatch, own_servers, observer):
    monkeypatch.setenv("LOWERIT_OBSERVE", observer)
    os.mkfifo(bench.root / "pipe")
    assert not bench.run("import os\nos.open('pipe', os.O_RDONLY | os.O_NONBLOCK)").cacheable
    with socket.create_server(path := f"{own_servers}/database", family=socket.AF_UNIX):
        assert not bench.run(f"import socket\nsocket.socket(socket.AF_UNIX).connect({path!r})").cacheable
    assert bench.run("open('/dev/urandom', 'rb').read(1)").cacheable
