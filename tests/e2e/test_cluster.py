"""A real Dask scheduler and workers, which have neither the workspace nor the client's cache."""

import json
import signal
import time

import pytest
from support.space import TWO_CASES, Space

from scripts.services.dask import Dask
from scripts.services.processes import free_port, wait_until

SELECTORS = ("bundle:net:u55", "test:net:add:vgf-fp", "test:net:tosa-int")
LOCAL_STAGES = ("list", "export")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    space = Space(folder / "a space", folder / "cache")
    space.model(TWO_CASES.replace(")),\n", '), waive={"quantization": "it has no data"}),\n'))
    space.results = space.doit(*SELECTORS).report["results"]
    return space


@pytest.fixture(scope="module")
def two_workers():
    dask = Dask()
    yield dask
    dask.stop()


@pytest.fixture
def dask(two_workers):
    """Restarts whichever worker an earlier test killed. Its fork servers are still warm."""
    for name in ("ant", "bee"):
        if name not in two_workers.workers or not two_workers.workers[name].is_running:
            two_workers.start_worker(name)
    return two_workers


@pytest.fixture
def client(local, dask, tmp_path):
    space = local.copy(tmp_path / "client", tmp_path / "cache")
    space.environment["LOWERIT_CLUSTER"] = dask.address
    return space


def workers_of(report):
    return {one["worker"] for one in report["actions"] if one["outcome"] == "ran" and one["stage"] not in LOCAL_STAGES}


def lowering(dask):
    """Only `lower` runs long enough to be sure of, and is all that runs between `quantize` and `compile`."""
    running = [action for name in ("ant", "bee") for action in dask.actions(name)]
    time.sleep(0.1)
    return [action for action in running if action.is_running() and action.status() != "zombie"]


def finish(process, space):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0 and "Traceback" not in output, output
    return output, json.loads((space / "build/last-run.json").read_text())


def test_two_workers_give_the_same_bytes_as_a_local_build(local, dask, client):
    run = client.doit(*SELECTORS, "--trace")
    assert (run.report["results"], client.built_files()) == (local.results, local.built_files())
    assert "WARNING" not in run.output, run.output
    assert workers_of(run.report) == {"ant", "bee"}
    assert {"ant", "bee"} < {
        event["args"].get("name") for event in json.loads((client / "build/trace.json").read_text())["traceEvents"]
    }
    for name in dask.workers:
        assert list((dask.folder / name).glob("lowerit-*/*torch*.sock"))
        assert not list((dask.folder / name / "cache").glob("v1/*/*/*"))


def test_also_when_one_is_killed_in_mid_run(local, dask, client):
    process = client.start(*SELECTORS)
    for line in process.stdout:
        if "ran quantize" in line:
            break
    wait_until(lambda: dask.actions("ant"))
    dask.workers["ant"].kill()
    output, report = finish(process, client)
    assert (report["results"], client.built_files()) == (local.results, local.built_files())
    assert None not in workers_of(report) and "WARNING" not in output


def test_a_crashing_action_fails_alone(dask, client):
    client.write("targets/refused.toml", 'extends = "u55"\nethos_u.extra_flags = ["--nonsense"]')
    results = client.doit("test:net:conv:u55", "test:net:add:refused", "test:net:add:tosa-fp", status=2).report[
        "results"
    ]
    assert [result["verdict"] for result in results] == ["pass", "error", "pass"]
    assert "Vela refused" in results[1]["message"] and "--nonsense" in (client / results[1]["log"]).read_text()


@pytest.mark.thorough
def test_an_action_whose_process_is_killed_takes_no_worker_with_it(dask, client):
    process = client.start("test:net:conv:u85")
    for line in process.stdout:
        if "ran quantize" in line:
            break
    wait_until(lambda: [action.send_signal(signal.SIGSEGV) for action in lowering(dask)])
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 2 and "crashed with SIGSEGV" in output, output
    assert all(worker.is_running for worker in dask.workers.values())
    assert client.doit("test:net:conv:u85").result["verdict"] == "pass"


@pytest.mark.thorough
def test_a_worker_with_another_toolchain_is_refused_by_name(dask, client, tmp_path):
    other = tmp_path / "other/ethos_u_vela-5.1.0.dist-info"
    other.mkdir(parents=True)
    (other / "RECORD").write_text("ethosu/__init__.py,,\n")
    dask.start_worker("odd", PYTHONPATH=str(other.parent))
    try:
        run = client.doit("test:net:add:u55")
        assert run.output.count("WARNING") == 1 and "odd" not in workers_of(run.report)
        assert "the worker odd is refused" in run.output and "vela is 5.2.0 here and 5.1.0 there" in run.output
    finally:
        dask.workers.pop("odd").kill()
    output = client.doit("test:net:add:u85", status=2, LOWERIT_SPEEDUPS="0").output
    assert "speedups differs" in output and "every worker is refused" in output


def test_an_action_whose_driver_no_worker_has_runs_here(client):
    run = client.doit("test:net:add:vgf-fp", LP_NUM_THREADS="1")
    assert {one["stage"] for one in run.actions("ran") if one["worker"] is None} == {*LOCAL_STAGES, "execute"}
    assert "no worker has this machine's driver" in run.output


def test_a_cluster_that_cannot_be_reached_is_an_error_unless_all_is_cached(local, client):
    address = {"LOWERIT_CLUSTER": f"tcp://127.0.0.1:{free_port()}", "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    assert "no Dask scheduler answers at tcp://127.0.0.1" in client.doit("test:net:add:u55", status=2, **address).output
    assert client.doit(*SELECTORS, LOWERIT_CACHE=str(local.cache), **address).ran == set()


def test_when_the_scheduler_is_lost_the_build_goes_on_here(local, dask, client):
    """The last, since it ends the cluster."""
    process = client.start(*SELECTORS, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="1s")
    for line in process.stdout:
        if "ran quantize" in line:
            break
    dask.scheduler.kill()
    output, report = finish(process, client)
    assert output.count("WARNING") == 1 and "the cluster is lost" in output
    assert (report["results"], client.built_files()) == (local.results, local.built_files())
