"""A record depends on what its stage's tools imported and read, although a fork server has loaded them before."""

import msgspec
import pytest

from toolchain.engine.cache.action import Action, ActionError
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.step import Rule
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers import sockets
from toolchain.engine.workers.connector import Servers
from toolchain.engine.workers.local import LocalExecutor
from toolchain.engine.workers.protocol import Image

STAGE = "import os\nfrom kit.{} import value\ndef run(job):\n    job.write_json('out', [value(), os.getppid()])"
PASSES = """
import functools, importlib, os, pathlib, subprocess, tempfile
from kit.shared.numbers import NUMBER
from toolchain.engine.workers.parallel import in_fork

AT_IMPORT, HERE = os.getenv("AT_IMPORT"), pathlib.Path(__file__).parent
remembered = functools.cache(lambda: os.environ.get("REMEMBERED"))

def value():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["touch", f"{folder}/made"], env=dict(os.environ))
        open(f"{folder}/made").close()
    settings = HERE.parents[2] / "settings"
    return {
        "kit/shared/numbers.py": str(NUMBER),
        "kit/late/__init__.py": str(importlib.import_module("kit.late").NUMBER),
        "kit/tables/table.csv": (HERE.parent / "tables/table.csv").read_text()[-1],
        "../settings": settings.read_text()[-1] if settings.exists() else None,
        "AT_IMPORT": AT_IMPORT,
        "REMEMBERED": remembered(),
        "IN_A_FORK": in_fork(lambda: os.getenv("IN_A_FORK")),
    }
"""
FILES = {
    "lowering.py": STAGE.format("passes"),
    "packing.py": STAGE.format("writer"),
    "kit/passes/__init__.py": PASSES,
    "kit/writer/__init__.py": "value = dict",
    **dict.fromkeys(["kit/shared/numbers.py", "kit/late/__init__.py", "kit/tables/table.csv"], "NUMBER = 1"),
    "kit/unused/__init__.py": "",
    "base.py": "import os, kit.writer\nwarm_up, PROCESS = dict, os.getpid()",
}
STEPS = """
import functools, os
from toolchain.engine.workers.parallel import in_fork

KNOWN = {}
def at_import(): return 1
AT_IMPORT = at_import()
def first(): return 1
def second(): return 1
def forked(): return 1
def remembered(): return 1
def behind_a_cache(): return 1
cached = functools.cache(behind_a_cache)
def fork(): return in_fork(forked)
def remember(): return KNOWN.get(0) or KNOWN.setdefault(0, remembered())
"""
CALLING = """
import base, os
from kit import steps
def run(job):
    job.write_json("out", [getattr(steps, job.params(str))(), (base.PROCESS, os.getpid())])
"""
FILES |= {"kit/steps/__init__.py": STEPS, "calling.py": CALLING}
IMAGE = Image("kit", ("lowering", "packing", "calling"), watched=("kit",), base="base", by_function=("kit/steps",))


class Kit:
    def __init__(self, folder, monkeypatch):
        self.folder, self.store = folder, Store(str(folder.parent / "cache"))
        for name, text in FILES.items():
            self.write(name, text)
        monkeypatch.setenv("PYTHONPATH", str(folder))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def run(self, stage, params=None):
        """Returns the record, the stage's value, and the server's process id."""
        servers = Servers(Packages(self.store.memo, IMAGE.watched), OwnCode(self.store.memo), self.store.location)
        action = Action(f"{stage}:run", msgspec.Raw(msgspec.json.encode(params)), {}, {})
        rule = Rule(stage, action.function, IMAGE, {}, reuses_worker=True)
        finished = LocalExecutor(self.store, "/", servers, jobs=1, timeout=60).run(rule, action)
        assert finished.cacheable and self.holds(finished.record)
        return finished.record, *msgspec.json.decode(self.store.read(finished.record.outputs["out"]))

    def holds(self, record):
        return Probes("/workspace", self.store.memo, Packages(self.store.memo, IMAGE.watched)).hold(record.observed)


@pytest.fixture
def kit(tmp_path, monkeypatch, own_servers):
    monkeypatch.setenv("XDG_RUNTIME_DIR", own_servers)
    yield Kit(tmp_path / "path", monkeypatch)
    sockets.retire("", wait=10)


def test_a_change_to_anything_that_a_tool_used_reruns_its_stage_alone_and_takes_effect(kit, monkeypatch):
    (record, values, server), (other_record, *_) = kit.run("lowering"), kit.run("packing")
    assert len(values) == 7
    for name in values:
        if name.isupper():
            monkeypatch.setenv(name, "2")
        else:
            kit.write(name, "NUMBER = 2")
        assert not kit.holds(record) and kit.holds(other_record), name
        earlier_server, (record, values, server) = server, kit.run("lowering")
        assert values[name] == "2"
        assert (server != earlier_server) == (name in ("kit/shared/numbers.py", "AT_IMPORT")), name


def test_a_record_holds_on_another_machine_and_after_an_edit_to_an_unused_part(kit, tmp_path, monkeypatch):
    record, *_ = kit.run("lowering")
    Kit(tmp_path / "other path", monkeypatch).write("kit/unused/__init__.py", "1")
    for name in ("PATH", "HOME", "TMPDIR", "ANY_OTHER"):
        monkeypatch.setenv(name, "/elsewhere")
    assert kit.holds(record)


def test_a_tool_that_goes_through_all_variables_depends_on_all(kit, monkeypatch):
    kit.write("kit/writer/__init__.py", "import os\nvalue = lambda: [name for name in os.environ if 'KIT_' in name]")
    record, *_ = kit.run("packing")
    monkeypatch.setenv("KIT_NEW", "")
    assert not kit.holds(record) and kit.run("packing")[1] == ["KIT_NEW"]


def edited(*names):
    steps = STEPS
    for name in names:
        steps = steps.replace(f"def {name}(): return 1", f"def {name}(): return 2")
    return steps


def test_a_record_depends_on_the_functions_that_ran_and_on_those_whose_values_were_kept(kit):
    names = ("first", "second", "fork", "cached", "cached", "remember", "remember")
    runs = [kit.run("calling", name) for name in names]
    assert len({worker for _, _, (_, worker) in runs}) == 1

    def outdated(text):
        kit.write("kit/steps/__init__.py", text)
        return [name for name, (record, *_) in zip(names, runs, strict=True) if not kit.holds(record)]

    assert outdated(f'"""What for."""\n# Why.{STEPS}') == []
    assert outdated(edited("first")) == ["first"]
    assert outdated(edited("forked")) == ["fork"]
    assert outdated(edited("behind_a_cache")) == ["cached", "cached"]
    assert outdated(edited("remembered")) == ["remember", "remember"]
    for text in (edited("at_import"), f"{STEPS}LIMIT = 3", STEPS.replace("first(): return", "first(): break #")):
        assert outdated(text) == list(names)


def test_an_edit_imports_only_the_rest_anew_and_one_to_the_base_everything(kit):
    _, _, (base, _) = kit.run("calling", "first")
    kit.write("kit/steps/__init__.py", edited("first"))
    _, value, (same, _) = kit.run("calling", "first")
    kit.write("kit/writer/__init__.py", "value = list")
    assert (value, same) == (2, base) and kit.run("calling", "first")[2][0] != base


def test_a_module_that_fails_to_import_fails_its_own_stages_until_it_is_mended(kit):
    kit.write("kit/steps/__init__.py", "\nmisspelt")
    with pytest.raises(ActionError, match=r"steps/__init__.py:2 fails to import: NameError") as raised:
        kit.run("calling", "first")
    assert b"in <module>\n    misspelt" in raised.value.log and not raised.value.crash.raised
    assert kit.run("packing")[1] == {}
    kit.write("kit/steps/__init__.py", STEPS)
    assert kit.run("calling", "first")[1] == 1
