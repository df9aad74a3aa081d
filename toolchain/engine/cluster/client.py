"""Hands actions to a cluster. What needs the workspace, or a driver that no worker has, stays here."""

import asyncio
import contextlib
import logging
import os
import re
import resource
import threading
import time
import warnings
from collections.abc import Iterator

import msgspec
from distributed import Client, KilledWorker

from toolchain.engine.cache.action import Action, ActionError, Record, Span
from toolchain.engine.cache.store import DamagedBlobError, Store
from toolchain.engine.cluster import worker
from toolchain.engine.cluster.installation import Inspect, Toolchain
from toolchain.engine.cluster.messages import ActionReply, ActionRequest
from toolchain.engine.cluster.worker_pool import WorkerPool
from toolchain.engine.files import is_plain_name
from toolchain.engine.graph.builder import Executor
from toolchain.engine.graph.step import Finished, Rule
from toolchain.engine.observe.probes import QUESTION, Probes, describe_question
from toolchain.engine.warnings import warn_once
from toolchain.engine.workers.protocol import OnProgress

_CLOSE_SECONDS = 5
_POLL_SECONDS = 2
_SLOT_POLL_SECONDS = 0.2
_ATTEMPTS = 4


@contextlib.contextmanager
def connect(address: str, ours: Toolchain, inspect: Inspect) -> Iterator[WorkerPool]:
    """Raises ConnectionError if no worker can be used: whoever names a cluster would not want hours of local work."""
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # It warns of large messages, and of versions that we check ourselves.
    warnings.filterwarnings("ignore", module="distributed")
    # Every action under way holds a lock file open.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    try:
        client = Client(address, set_as_default=False, name="lowerit")
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ConnectionError(f"LOWERIT_CLUSTER: no Dask scheduler answers at {address}: {error}") from None
    try:
        pool = WorkerPool(client, ours, inspect)
        if not pool.wait_for_any(refused_too=True):
            refused = ", ".join(member.name for member in pool.members().values())
            cause = f"every worker is refused ({refused})" if refused else "it has no worker"
            raise ConnectionError(f"LOWERIT_CLUSTER: {address} cannot build for us: {cause}")
        yield pool
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=_CLOSE_SECONDS)


class Cluster:
    def __init__(
        self, pool: WorkerPool, store: Store, probes: Probes, local: Executor, *, timeout: float, always: bool
    ) -> None:
        self._probes = probes
        self._pool = pool
        self._store = store
        self._local = local
        self._timeout = timeout
        # Dask runs a key once for all the clients that want it at the time, which `always` must not accept.
        self._salt = os.urandom(4).hex() if always else ""
        self._is_lost = False
        self._under_way = 0
        self._queue = threading.Lock()
        self._freed = threading.Condition()

    @property
    def slots(self) -> int:
        return sum(member.threads for member in self._pool.accepted().values())

    def run(self, rule: Rule, action: Action, on_progress: OnProgress) -> Finished:
        if rule.observed or self._is_lost:
            return self._local.run(rule, action, on_progress)
        try:
            with self._slot():
                blobs = {digest: self._store.read(digest) for digest in action.inputs.values()}
                toolchain, params = self._pool.ours.digest, bytes(action.params)
                request = ActionRequest(toolchain, rule, params, action.inputs, blobs, self._timeout)
                reply = None if self._is_lost else self._send(request, action.key())
        except KilledWorker as error:
            raise ActionError(f"every worker that ran it was lost, last {error.last_worker.name}") from None
        except (ActionError, DamagedBlobError):
            raise
        except (Exception, asyncio.CancelledError) as error:  # Dask has many ways to say that its scheduler is gone.
            self._is_lost, reply = True, None
            warn_once("cluster", f"the cluster is lost ({type(error).__name__}: {error}). The build goes on here")
        if reply is None or not self._would_be_alike_here(rule, reply):
            return self._local.run(rule, action, on_progress)
        return self._finished(reply)

    def _would_be_alike_here(self, rule: Rule, reply: ActionReply) -> bool:
        """A tool may read a variable or a file, and a worker has its own. Ours are not sent, as they may be secret."""
        for question, answer in reply.observed.items():
            if not re.match(QUESTION, question):
                raise ActionError(f"the worker {reply.worker} sent a malformed record")
            if self._probes.answer(question) != answer:
                used = f"{rule.name} uses {describe_question(question)}"
                warn_once(used, f"{used}, which differs on the worker {reply.worker}, so it runs again here")
                return False
        return True

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        """Keeps two actions under way for each thread that the workers have now, since their inputs take memory.

        The second of each two is also the backlog by which an adaptive cluster knows to grow.
        """
        with self._queue:  # Only the first in the queue asks the scheduler.
            while not self._is_lost and self._under_way >= max(2 * self.slots, 2):
                with self._freed:
                    self._freed.wait(_SLOT_POLL_SECONDS)
            with self._freed:
                self._under_way += 1
        try:
            yield
        finally:
            with self._freed:
                self._under_way -= 1
                self._freed.notify()

    def _send(self, request: ActionRequest, key: str) -> ActionReply | None:
        """None if no worker has the driver that it needs."""
        message = msgspec.msgpack.encode(request)
        for attempt in range(_ATTEMPTS):
            if not (accepted := self._pool.wait_for_any(refused_too=False)):
                raise ConnectionError("no worker is left")
            able = {
                address
                for address, member in accepted.items()
                if member.toolchain and member.toolchain.has_drivers_for(request.rule.tools)
            }
            if not able:
                warn_once("driver", f"no worker has this machine's driver for {request.rule.name}, so that runs here")
                return None
            task = f"{request.rule.name}-{key}{self._salt}{attempt}"
            if reply := self._await(task, message, able):
                if not reply.is_unfit:
                    return reply
                self._pool.check_again(reply.worker)
        raise ActionError(f"the workers that could run it were lost {_ATTEMPTS} times")

    def _await(self, task: str, message: bytes, able: set[str]) -> ActionReply | None:
        """Dask itself moves the task when its worker is lost, but would wait for ever once all of `able` are."""
        future = self._pool.client.submit(worker.perform, self._pool.inspect, message, key=task, workers=sorted(able))
        try:
            while not able.isdisjoint(self._pool.accepted()):
                with contextlib.suppress(TimeoutError):
                    return msgspec.msgpack.decode(future.result(timeout=_POLL_SECONDS), type=ActionReply)
            return None
        finally:
            future.release()

    def _finished(self, reply: ActionReply) -> Finished:
        # The worker's clock is not ours, so its work is taken to have ended just now.
        span = Span(time.monotonic() - reply.seconds, reply.seconds, reply.worker)
        if reply.error is not None:
            # A stage's crash is the same anywhere, but a machine's fault needs the machine's name.
            message = reply.error if reply.crash else f"on the worker {reply.worker}: {reply.error}"
            raise ActionError(message, log=reply.log, crash=reply.crash, span=span)
        if not all(map(is_plain_name, reply.outputs)):
            raise ActionError(f"the worker {reply.worker} sent a path that leaves its folder")
        outputs = {name: self._store.put(data) for name, data in reply.outputs.items()}
        record = Record(outputs, self._store.put(reply.log) if reply.log else None, reply.observed)
        return Finished(record, reply.cacheable, span)
