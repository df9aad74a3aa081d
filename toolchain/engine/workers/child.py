"""The life of a forked child: take on the client's environment, run one stage, and reply.

A fresh child then exits. A warm worker waits for the next connection, which spares the page faults that follow a fork.
It exits after a failure, so a fault costs only the action that met it, unless a pass has raised and left no state.
A spare child is forked before it is needed.
"""

import contextlib
import faulthandler
import functools
import gc
import importlib
import itertools
import os
import resource
import signal
import socket
import sys
import tempfile
import traceback
from dataclasses import dataclass
from typing import NoReturn

import msgspec

from toolchain.engine.cache.own_code import PACKAGE
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.job import Job
from toolchain.engine.observe.observer import Observation, Observer
from toolchain.engine.observe.probes import Probes
from toolchain.engine.observe.tool_use import ToolUse
from toolchain.engine.workers import debugging
from toolchain.engine.workers.failures import is_disk_full, mistake_behind, root_cause, summarize
from toolchain.engine.workers.parallel import Cores
from toolchain.engine.workers.protocol import IDLE, LOG, OUTPUTS, WARM, WORK, Image, Observe, Progress, Reply, Request
from toolchain.engine.workers.written_pages import WrittenPages
from toolchain.spec.errors import BrokenImportError, UserError

_MOST_ACTIONS = 1000
_MOST_GROWTH_BYTES = 400 << 20
_OF_THE_MACHINE = frozenset(("MemoryError", "OSError", "RecursionError", "SystemError"))


@dataclass
class Loaded:
    """What a child takes over from its server."""

    image: Image
    tools: ToolUse
    server: str
    """No other server has this name, not even one at the same address."""
    servers_questions: int
    """How many of the tools' questions the server had itself. A worker's own come after those."""
    broken_at_ns: int | None = None
    """When it began to import, if a module failed. Each later build makes it try again."""
    checked_for: str | None = None
    """The build for which this process last made sure that the tools' sources are unchanged."""


def serve(loaded: Loaded, channel: socket.socket, pages: WrittenPages, *, is_spare: bool) -> NoReturn:
    """`channel` leads to the server, which sends each connection to a client through it."""
    if is_spare:
        pages.copy(until=channel)
    kind, connection = _next_client(channel)
    preloaded, size = len(sys.modules), _resident_bytes()
    for count in itertools.count(1):
        reply = _perform(connection, loaded, channel, preloaded)
        if count == 1:
            pages.note()
        is_worn = count >= _MOST_ACTIONS or _resident_bytes() - size > _MOST_GROWTH_BYTES
        is_sound = reply.error is None or _has_failed_cleanly(reply, loaded.tools)
        stays = kind == WARM and is_sound and reply.cacheable and not reply.outdated and not is_worn
        if stays:
            channel.sendall(IDLE)  # It comes first, or the server would end us when the client hangs up.
        _send(connection, reply)
        connection.close()
        if not stays:
            break
        _clean_up(loaded, is_known_clean=reply.error is not None)
        connection = _next_client(channel)[1]
    os._exit(0)


def _has_failed_cleanly(reply: Reply, tools: ToolUse) -> bool:
    """A suite has many tests that a pass refuses, and each of them runs again in every build."""
    is_ordinary = "Exception" in reply.raised and not _OF_THE_MACHINE.intersection(reply.raised)
    return reply.bad_pass is not None and is_ordinary and tools.is_steady and tools.has_left_no_state()


def _next_client(channel: socket.socket) -> tuple[bytes, socket.socket]:
    kind, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    if not descriptors:
        os._exit(0)
    connection = socket.socket(fileno=descriptors[0])
    connection.set_inheritable(False)
    return kind, connection


def _perform(connection: socket.socket, loaded: Loaded, channel: socket.socket, preloaded: int) -> Reply:
    terminal = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile("rb") as lines:
        request = msgspec.json.decode(lines.readline(), type=Request)
    outputs, on_progress = os.path.join(request.scratch, OUTPUTS), functools.partial(_send, connection)
    cores = Cores(request.cores, os.path.dirname(request.scratch))
    job = Job(request.params, request.inputs, outputs, request.timeout, cores, on_progress)
    try:
        _enter_environment(request, terminal)
        reply = _refusal(request, loaded) or _run(request, job, loaded, channel, preloaded)
    except BaseException as error:  # SystemExit too: a model may call exit(), and Vela does.
        with contextlib.suppress(OSError):
            traceback.print_exc()
            if request.debugging:
                log = os.path.join(request.scratch, LOG)
                debugging.post_mortem(error, log, with_debugger=request.debugging == "pdb")
        reply = _failure(error, job)
        with contextlib.suppress(OSError):  # A cluster's client asks whether it would have failed alike.
            reply.observed = _used_by_tools(request, loaded)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    reply.fit_server = loaded.server if loaded.checked_for == request.build else None
    return reply


def _send(connection: socket.socket, message: Progress | Reply) -> None:
    connection.sendall(msgspec.json.encode(message) + b"\n")


def _resident_bytes() -> int:
    """The most that it has ever had. A worker that was large once is retired, since Python seldom gives memory back."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _clean_up(loaded: Loaded, *, is_known_clean: bool) -> None:
    faulthandler.cancel_dump_traceback_later()
    os.chdir("/")
    if warm_up := sys.modules.get(loaded.image.warm_up or ""):
        warm_up.reset()
    loaded.tools.end_action(is_known_clean=is_known_clean)
    gc.collect()
    gc.freeze()  # The next collection then scans only what the next action made.


def _enter_environment(request: Request, terminal: list[int]) -> None:
    log = os.open(os.path.join(request.scratch, LOG), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.environb.clear()
    for name, value in request.environment:
        os.environb[name] = value
    tempfile.tempdir = None
    os.chdir(request.observe.root if request.observe else os.path.join(request.scratch, WORK))
    # Both write the Python stack to the log, which is how a crash or a hang gets its file and line.
    faulthandler.enable(2)
    if request.debugging:
        debugging.use_terminal(terminal)
    else:
        debugging.refuse_breakpoints()
        faulthandler.dump_traceback_later(request.timeout, file=2, exit=True)


def _refusal(request: Request, loaded: Loaded) -> Reply | None:
    """The tools may remember a source, a variable or a file that has changed since."""
    checked = loaded.servers_questions if request.fit_server == loaded.server else 0
    if loaded.checked_for == request.build:
        checked = loaded.tools.count_of_questions
    outdated = loaded.tools.outdated(Store(request.cache).memo, checked=checked, known_parts=request.known_parts)
    if not outdated and loaded.broken_at_ns is not None and loaded.broken_at_ns < request.keyed_at_ns:
        outdated = ["source:a tool that failed to import"]
    if outdated:
        # A worker that has run actions may have loaded more than its server.
        if is_reloading := loaded.checked_for is None and loaded.tools.is_cured_by_reloading(outdated):
            os.kill(os.getppid(), signal.SIGHUP)
        return Reply(outdated=tuple(outdated), is_reloading=is_reloading)
    loaded.checked_for = request.build
    return None


def _run(request: Request, job: Job, loaded: Loaded, channel: socket.socket, preloaded: int) -> Reply:
    own_pid, image = os.getpid(), loaded.image
    module, _, name = request.function.partition(":")
    observation = Observation({}, True, None)
    # The store that holds the scratch folder also holds the inputs.
    store = os.path.dirname(os.path.dirname(request.scratch))
    noting = loaded.tools.noting(module, ignored=store, is_observed=request.observe is not None)
    if request.observe:
        stage = getattr(importlib.import_module(module), name)
        observer = _observer(request.observe, request, loaded)
        job.read_code = observer.probes.code
        with noting:
            observer.start(channel)
            try:
                stage(job)
            finally:
                if os.getpid() != own_pid:  # The model has forked, and this copy has come back from it.
                    os._exit(0)
                accesses = observer.stop()
        observation = observer.observation(accesses, job.view_of_code)
        loaded.tools.note_opened_by_programs(module, accesses.installed)
    else:
        with noting:
            getattr(importlib.import_module(module), name)(job)
    observed = _used_by_tools(request, loaded) | observation.answers
    # Listing every module would write to its name's page, which a fork must then copy.
    imported = list(itertools.islice(reversed(sys.modules), max(0, len(sys.modules) - preloaded)))
    as_keyed = _are_older(imported, (PACKAGE, *image.packages), request.keyed_at_ns)
    cacheable = job.cacheable and observation.is_reliable and as_keyed and loaded.tools.is_steady
    cacheable = cacheable and not request.debugging  # A debugger may have changed any value.
    return Reply(observed=observed, limitation=observation.limitation, cacheable=cacheable, is_private=job.is_private)


def _used_by_tools(request: Request, loaded: Loaded) -> dict[str, str]:
    loaded.tools.settle(Store(request.cache).memo, request.keyed_at_ns, request.observe.root if request.observe else "")
    return loaded.tools.observed(request.function.partition(":")[0], request.keyed_packages)


def _failure(error: BaseException, job: Job) -> Reply:
    # A stage may put a clearer message in front of the tool's own exception.
    kinds = (type(error), type(error.__cause__)) if isinstance(error, UserError) and error.__cause__ else (type(error),)
    raised, cause = tuple(base.__name__ for kind in kinds for base in kind.__mro__), root_cause(error)
    return Reply(
        error=summarize(cause),
        raised=() if isinstance(cause, BrokenImportError) else raised,  # No case may expect that.
        mistake=mistake_behind(error),
        subject=job.subject,
        bad_pass=job.bad_pass,
        is_disk_full=is_disk_full(cause),
    )


def _are_older(modules: list[str], packages: tuple[str, ...], time_ns: int) -> bool:
    """A module that the server did not preload is read now, so it may be newer than the code in the key."""
    paths = (getattr(sys.modules[name], "__file__", None) for name in modules if name.partition(".")[0] in packages)
    return all(os.stat(path).st_ctime_ns <= time_ns for path in paths if path and os.path.exists(path))


def _observer(observe: Observe, request: Request, loaded: Loaded) -> Observer:
    store = Store(request.cache)
    packages = Packages(store.memo, loaded.image.watched, observe.search_path)
    if packages.search_path == loaded.tools.packages.search_path:
        packages.wheels = loaded.tools.packages.wheels  # A client that finds other wheels asks another server.
    return Observer(Probes(observe.root, store.memo, packages), loaded.image.packages, store.root, request.scratch)
