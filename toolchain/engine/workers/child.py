"""The life of one forked child: take on the client's environment, run one stage, reply, exit."""

import contextlib
import faulthandler
import importlib
import os
import socket
import sys
import tempfile
import traceback
from typing import NoReturn

import msgspec

from toolchain.engine.cache.own_code import PACKAGE
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.job import Job
from toolchain.engine.observe.observer import Observation, Observer
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers.failures import is_disk_full, mistake_behind, root_cause, summarize
from toolchain.engine.workers.protocol import LOG, OUTPUTS, WORK, Image, Observe, Reply, Request
from toolchain.spec.errors import UserError


def serve(connection: socket.socket, image: Image, channel: socket.socket) -> NoReturn:
    """`connection` leads to the client, and `channel` to the server."""
    request = msgspec.json.decode(connection.makefile("rb").readline(), type=Request)
    job = Job(request.params, request.inputs, os.path.join(request.scratch, OUTPUTS), request.timeout)
    try:
        _enter_environment(request)
        reply = _run(request, job, image, channel)
    except BaseException as error:  # SystemExit too: a model may call exit(), and Vela does.
        with contextlib.suppress(OSError):
            traceback.print_exc()
        reply = _failure(error, job)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    connection.sendall(msgspec.json.encode(reply) + b"\n")
    os._exit(0)


def _enter_environment(request: Request) -> None:
    log = os.open(os.path.join(request.scratch, LOG), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environb.clear()
    os.environb.update(request.environment)
    tempfile.tempdir = None
    os.chdir(request.observe.root if request.observe else os.path.join(request.scratch, WORK))
    # Both write the Python stack to the log, which is how a crash or a hang gets its file and line.
    faulthandler.enable(log)
    faulthandler.dump_traceback_later(request.timeout, file=log, exit=True)


def _run(request: Request, job: Job, image: Image, channel: socket.socket) -> Reply:
    preloaded, own_pid = len(sys.modules), os.getpid()
    module, _, name = request.function.partition(":")
    stage = getattr(importlib.import_module(module), name)
    observation = Observation({}, True, None)
    if request.observe:
        observer = _observer(request.observe, image, request.scratch)
        observer.start(channel)
        try:
            stage(job)
        finally:
            if os.getpid() != own_pid:  # The model has forked, and this copy has come back from it.
                os._exit(0)
            accesses = observer.stop()
        observation = observer.observation(accesses)
    else:
        stage(job)
    as_keyed = _are_older(list(sys.modules)[preloaded:], (PACKAGE, *image.packages), request.keyed_at_ns)
    cacheable = job.cacheable and observation.is_reliable and as_keyed
    return Reply(observed=observation.answers, limitation=observation.limitation, cacheable=cacheable)


def _failure(error: BaseException, job: Job) -> Reply:
    # A stage may put a clearer message in front of the tool's own exception.
    kinds = (type(error), type(error.__cause__)) if isinstance(error, UserError) and error.__cause__ else (type(error),)
    raised, cause = tuple(base.__name__ for kind in kinds for base in kind.__mro__), root_cause(error)
    return Reply(
        error=summarize(cause),
        raised=raised,
        mistake=mistake_behind(error),
        subject=job.subject,
        is_disk_full=is_disk_full(cause),
    )


def _are_older(modules: list[str], packages: tuple[str, ...], time_ns: int) -> bool:
    """A module that the server did not preload is read now, so it may be newer than the code in the key."""
    paths = (getattr(sys.modules[name], "__file__", None) for name in modules if name.partition(".")[0] in packages)
    return all(os.stat(path).st_ctime_ns <= time_ns for path in paths if path and os.path.exists(path))


def _observer(observe: Observe, image: Image, scratch: str) -> Observer:
    store = Store(observe.cache)
    probes = Probes(observe.root, store.memo, Packages(store.memo, image.watched, observe.search_path), observe.known)
    return Observer(probes, image.packages, store.root, scratch)
