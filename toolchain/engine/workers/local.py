"""Runs an action in a child of a fork server and moves what it made into the store."""

import errno
import os
import shutil
import threading
import time

from toolchain.engine import files
from toolchain.engine.cache.action import Action, ActionError, Crash, Record, Span
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.step import Finished, Rule
from toolchain.engine.observe.environment import visible_variables
from toolchain.engine.workers.connector import Servers
from toolchain.engine.workers.failures import describe_exit, describe_os_error, users_line
from toolchain.engine.workers.protocol import LOG, OUTPUTS, WORK, Debugging, Observe, OnProgress, Reply, Request

_ATTEMPTS = 3


class LocalExecutor:
    def __init__(
        self, store: Store, root: str, servers: Servers, *, jobs: int, timeout: float, debugging: Debugging = None
    ) -> None:
        self._debugging = debugging
        self._store = store
        self._root = root
        self._servers = servers
        self._timeout = timeout
        self._jobs = jobs
        self._slots = threading.Semaphore(jobs)

    def run(self, rule: Rule, action: Action, on_progress: OnProgress = lambda progress: None) -> Finished:
        for _ in range(_ATTEMPTS):
            with self._store.scratch() as scratch:
                with self._slots:
                    started = time.monotonic()
                    connector = self._servers.connector(rule.image)
                    request = self._request(rule, action, scratch, connector.fit_server)
                    warm = rule.reuses_worker and not self._debugging
                    reply = connector.exchange(request, warm=warm, on_progress=on_progress)
                    span = Span.since(started)
                if reply is not None:
                    return Finished(self._collect(reply, scratch, span), reply.cacheable, span)
        raise ActionError(f"the fork server went away {_ATTEMPTS} times; `doit doctor` may say why")

    def _request(self, rule: Rule, action: Action, scratch: str, fit_server: str | None) -> Request:
        for folder in (OUTPUTS, WORK):
            os.mkdir(os.path.join(scratch, folder))
        return Request(
            function=action.function,
            params=bytes(action.params),
            inputs={name: self._store.blob_path(digest) for name, digest in action.inputs.items()},
            scratch=scratch,
            environment=[(os.fsencode(name), os.fsencode(value)) for name, value in visible_variables().items()],
            timeout=self._timeout,
            cores=self._jobs,
            keyed_at_ns=self._servers.keyed_at_ns,
            observe=Observe(self._root, self._servers.packages.search_path) if rule.observed else None,
            cache=self._servers.cache,
            keyed_packages=tuple(action.tools),
            build=self._servers.build,
            fit_server=fit_server,
            known_parts={} if fit_server else self._servers.packages.known_parts.copy(),
            debugging=self._debugging,
        )

    def _collect(self, reply: Reply, scratch: str, span: Span) -> Record:
        log = files.read(os.path.join(scratch, LOG)) or b""
        if shutil.disk_usage(scratch).free == 0:  # Native tools may truncate a file and say nothing.
            raise ActionError(describe_os_error(OSError(errno.ENOSPC, "", self._store.location)), log=log)
        if reply.error is not None or reply.exit_code is not None:
            text = log.decode(errors="replace")
            message = reply.error or describe_exit(reply.exit_code or 0, reply.seconds, self._timeout)
            where = users_line(text, reply.subject, self._root)
            crash = Crash(where, reply.raised, reply.mistake, reply.seconds >= self._timeout, reply.bad_pass)
            raise ActionError(
                message, log=log, crash=None if reply.is_disk_full else crash, span=span, observed=reply.observed
            )
        folder = os.path.join(scratch, OUTPUTS)
        outputs = {name: self._store.take(os.path.join(folder, name)) for name in sorted(os.listdir(folder))}
        return Record(
            outputs, self._store.put(log) if log else None, reply.observed, reply.limitation, reply.is_private
        )
