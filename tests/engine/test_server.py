"""The fork server's life, with a toy in the place of torch."""

import os
import signal
import stat
import threading
import time
from pathlib import Path

import msgspec
import psutil
import pytest

from toolchain.engine.cache.action import Action, ActionError
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.step import Rule
from toolchain.engine.workers import sockets
from toolchain.engine.workers.connector import Servers
from toolchain.engine.workers.local import LocalExecutor
from toolchain.engine.workers.protocol import Image
from toolchain.spec.errors import UsageError

TOY = """
import os, resource, subprocess, time
VERSION, calls = "one", []

def warm_up(): pass

def describe(job):
    calls.append(1)
    job.write_json("out", [os.getppid(), VERSION, len(calls), os.environ.get("COLOUR")])

def hang(job):
    sleeper = subprocess.Popen(["sleep", "1000"])
    with open(job.params(str), "w") as file:
        file.write(str(sleeper.pid))
    time.sleep(1000)

def whoami(job):
    job.write_json("out", os.getpid())

def fail(job):
    raise ValueError("no")

def crash(job):
    os.abort()

def grow(job):
    calls.append(b"x" * (500 << 20))
    whoami(job)

def squares(job):
    def square(number):
        time.sleep(0.05)
        if number == job.params(int):
            raise ValueError(f"no {number}")
        return number * number, os.getpid()

    job.write_json("out", list(job.map(square, range(60), 60, "numbers")))

def call_at_every_depth(job):
    def descend(depth):
        for _ in range(100):
            (lambda: None)()
        return depth and descend(depth - 1)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        descend(900)
    job.write_json("out", resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

def import_late(job):
    time.sleep(0.05)
    open(__file__.replace("__init__", "late"), "w").close()
    import toy.late
"""


class Toy:
    def __init__(self, folder):
        self.source = folder / "path/toy/__init__.py"
        self.source.parent.mkdir(parents=True)
        self.source.write_text(TOY)
        self.store = Store(str(folder / "cache"))
        self.image = Image("toy", ("toy",), ("toy",))

    def run(self, function, params=None, timeout=60, warm=False, on_progress=lambda progress: None):
        memo = self.store.memo
        servers = Servers(Packages(memo, {}), OwnCode(memo), self.store.location)
        workers = LocalExecutor(self.store, "/", servers, jobs=2, timeout=timeout)
        action = Action(f"toy:{function}", msgspec.Raw(msgspec.json.encode(params)), {}, {})
        return workers.run(Rule("toy", action.function, self.image, {}, reuses_worker=warm), action, on_progress)

    def answer(self, function, *params, **options):
        return msgspec.json.decode(self.store.read(self.run(function, *params, **options).record.outputs["out"]))

    def describe(self):
        return self.answer("describe")


@pytest.fixture
def toy(tmp_path, monkeypatch, own_servers):
    toy = Toy(tmp_path)
    monkeypatch.setenv("XDG_RUNTIME_DIR", own_servers)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "path"))
    yield toy
    sockets.retire("", wait=10)


def ends(pid):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


def test_it_stays_warm_and_each_child_starts_clean_in_the_clients_environment(toy, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    server, *first = toy.describe()
    monkeypatch.delenv("COLOUR")
    assert first == ["one", 1, "red"]
    assert toy.describe() == [server, "one", 1, None]


def test_calls_map_no_memory_however_deep_the_stack_is(toy):
    assert toy.answer("call_at_every_depth") < 200  # The figure is page faults.


def test_only_its_owner_can_reach_it(toy):
    toy.describe()
    folder = Path(sockets.server_folder())
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.glob("*.sock"))] == [0o700, 0o600]
    folder.chmod(0o755)
    with pytest.raises(UsageError, match="only you can open"):
        toy.describe()
    folder.chmod(0o700)


def test_it_is_replaced_when_the_toolchain_changes(toy):
    old, *_ = toy.describe()
    toy.source.write_text(TOY.replace('"one"', '"two"'))
    assert toy.describe()[1] == "two"
    assert ends(old)


def test_a_module_that_changed_after_the_keys_were_made_keeps_a_result_out_of_the_cache(toy):
    assert toy.run("describe").cacheable
    assert not toy.run("import_late").cacheable


def test_it_exits_when_idle(toy, monkeypatch):
    monkeypatch.setenv("LOWERIT_IDLE_SECONDS", "0.3")
    assert ends(toy.describe()[0])
    assert not list(Path(sockets.server_folder()).glob("*.sock"))


def test_shutdown_stops_it(toy, space):
    server, *_ = toy.describe()
    assert "Stopped 1 fork server." in space.doit("shutdown", XDG_RUNTIME_DIR=os.environ["XDG_RUNTIME_DIR"]).output
    assert ends(server)


def test_a_killed_server_is_started_again(toy):
    server, *_ = toy.describe()
    os.kill(server, signal.SIGKILL)
    assert toy.describe()[0] != server


def test_a_time_limit_ends_the_child_and_what_it_started(toy, tmp_path):
    with pytest.raises(ActionError, match="timed out after 1 s"):
        toy.run("hang", str(tmp_path / "pid"), timeout=1)
    assert ends(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("fault", ["1 / 0", "os.abort()"])
def test_a_warm_up_that_fails_stops_nothing(toy, tmp_path, fault):
    (tmp_path / "path/cold.py").write_text(f"import os\ndef warm_up(): {fault}\ndef run(job): job.write('out', b'')")
    rule = Rule("cold", "cold:run", Image("cold", ("cold",), warm_up="cold"), {})
    servers = Servers(Packages(toy.store.memo, ()), OwnCode(toy.store.memo), toy.store.location)
    action = Action(rule.function, msgspec.Raw(b"null"), {}, {})
    assert "out" in LocalExecutor(toy.store, "/", servers, jobs=1, timeout=60).run(rule, action).record.outputs


def test_a_toolchain_that_does_not_import_is_an_error_and_not_a_loop(toy):
    toy.source.write_text("import no_such_module")
    with pytest.raises(ActionError, match="fails to import: ModuleNotFoundError"):
        toy.describe()


def test_clients_that_start_together_share_one_server(toy):
    servers = []
    threads = [threading.Thread(target=lambda: servers.append(toy.describe()[0])) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(servers) == 4
    assert len(set(servers)) == 1


def test_a_warm_worker_takes_the_next_action_but_never_one_that_needs_a_fresh_process(toy, monkeypatch):
    worker = toy.answer("whoami", warm=True)
    monkeypatch.setenv("COLOUR", "red")
    assert toy.answer("describe", warm=True)[2:] == [1, "red"]
    assert toy.describe()[2] == 1
    monkeypatch.delenv("COLOUR")
    assert toy.answer("describe", warm=True)[2:] == [2, None]
    assert toy.answer("whoami", warm=True) == worker != toy.answer("whoami")


@pytest.mark.parametrize(("function", "message"), [("fail", "no"), ("crash", "SIGABRT"), ("hang", "timed out")])
def test_a_fault_in_a_warm_worker_costs_that_action_alone(toy, tmp_path, function, message):
    worker = toy.answer("whoami", warm=True)
    with pytest.raises(ActionError, match=message):
        toy.run(function, str(tmp_path / "pid"), timeout=1, warm=True)
    assert ends(worker)
    assert toy.answer("whoami", warm=True) != worker


def test_a_worker_that_was_killed_while_idle_costs_nothing(toy):
    os.kill(worker := toy.answer("whoami", warm=True), signal.SIGKILL)
    assert ends(worker)
    assert toy.answer("whoami", warm=True) != worker


@pytest.fixture
def spares(toy):
    """The two children that a server which warms up has forked ahead."""
    toy.image = msgspec.structs.replace(toy.image, warm_up="toy")
    assert ends(toy.answer("whoami"))
    server, deadline = psutil.Process(toy.describe()[0]), time.monotonic() + 30
    while time.monotonic() < deadline:
        first = {child.pid for child in server.children()}
        time.sleep(0.2)
        if len(first) == 2 and first == {child.pid for child in server.children()}:
            return first
    pytest.fail("The server forked no spare children.")


def test_a_spare_child_takes_one_action_in_the_clients_environment(toy, spares, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    assert toy.describe()[2:] == [1, "red"]
    assert toy.answer("whoami") in spares
    assert all(map(ends, spares))


def test_spare_children_that_were_killed_cost_nothing(toy, spares):
    for spare in spares:
        os.kill(spare, signal.SIGKILL)
    assert all(map(ends, spares))
    assert toy.answer("whoami") not in spares


def test_spare_children_end_with_their_server(spares):
    psutil.Process(min(spares)).parent().kill()
    assert all(map(ends, spares))


@pytest.mark.thorough
def test_a_worker_is_retired_by_memory_and_by_count(toy):
    assert ends(toy.answer("grow", warm=True))
    assert len({toy.answer("whoami", warm=True) for _ in range(1001)}) == 2


def test_a_long_loop_spreads_over_the_cores_in_order_and_reports_its_progress(toy):
    reports = []
    squares, processes = zip(*toy.answer("squares", -1, warm=True, on_progress=reports.append), strict=True)
    assert squares == tuple(number * number for number in range(60))
    assert len(set(processes)) == 3
    assert reports and all(0 < one.done < one.total == 60 and one.seconds_left > 0 for one in reports)
    with pytest.raises(ActionError, match="no 30"):
        toy.run("squares", 30, warm=True)
