"""Clusters whose workers come later. The stage is a toy, so each worker's fork server starts at once."""

import os
import threading

import msgspec
import pytest
from distributed import LocalCluster

from scripts.services.processes import wait_until
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.graph.builder import Builder
from toolchain.engine.graph.executors import Executors
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.engine.graph.step import Rule, Step
from toolchain.engine.graph.task import Task
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers import sockets
from toolchain.engine.workers.protocol import Image
from toolchain.plan.rules import inspect_installation

STAGE = """
import os, time
from posix import listdir  # The folder is no input, and this is not watched.

def meet(job):
    folder, name, count = job.params(tuple[str, int, int])
    open(f"{folder}/{name}", "w").close()
    while len(listdir(folder)) < count:
        time.sleep(0.01)
    os.getenv("TOY_MODE")
"""
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False, "protocol": "tcp"}


@pytest.fixture
def meet(tmp_path, monkeypatch, own_servers):
    """Runs actions, none of which ends until `together` of them have begun."""
    (tmp_path / "toy.py").write_text(STAGE)
    (tmp_path / "begun").mkdir()
    for name, value in (("XDG_RUNTIME_DIR", own_servers), ("PYTHONPATH", tmp_path), ("LOWERIT_CACHE", tmp_path / "c")):
        monkeypatch.setenv(name, str(value))

    def meet(cluster, count, together):
        monkeypatch.setenv("LOWERIT_CLUSTER", cluster.scheduler_address)
        store, rule = Store(str(tmp_path / "c")), Rule("meet", "toy:meet", Image("toy", ("toy",)), {})
        packages, code = Packages(store.memo, {}), OwnCode(store.memo)
        executors = Executors(store, "/", packages, code, jobs=1, timeout=30, inspect=inspect_installation)
        builder = Builder(store, Probes("/", store.memo, packages), executors, None, always=False)
        steps = (Step(rule, msgspec.json.encode((str(tmp_path / "begun"), n, together))) for n in range(count))
        with executors:
            outcomes = Scheduler(builder, BuildFolder("/", store), executors).settle([Task("", one) for one in steps])
        assert [outcome.error and outcome.error.message for outcome in outcomes.values()] == [None] * count
        return {outcome.span.worker for outcome in outcomes.values()}

    yield meet
    sockets.retire("", wait=10)


def test_workers_that_join_late_add_to_how_much_runs_at_once(meet, tmp_path):
    with LocalCluster(n_workers=1, threads_per_worker=1, **ON_LOOPBACK) as cluster:
        grow = threading.Thread(target=lambda: (wait_until(lambda: os.listdir(tmp_path / "begun")), cluster.scale(6)))
        grow.start()
        assert len(meet(cluster, 14, together=6) - {None}) == 6
        grow.join()


def test_an_adaptive_cluster_starts_from_no_worker(meet):
    with LocalCluster(n_workers=0, threads_per_worker=1, **ON_LOOPBACK) as cluster:
        cluster.adapt(minimum=0, maximum=1)
        assert None not in meet(cluster, 2, together=1)


def test_an_action_runs_here_if_its_tool_read_a_variable_that_differs_on_the_worker(meet, monkeypatch):
    with LocalCluster(n_workers=1, threads_per_worker=1, **ON_LOOPBACK | {"processes": True}) as cluster:
        assert None not in meet(cluster, 1, together=1)
        monkeypatch.setenv("TOY_MODE", "ours")
        assert meet(cluster, 1, together=1) == {None}
