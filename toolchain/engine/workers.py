"""Runs an action in a child of a fork server and moves what it made into the store."""

import errno
import os
import shutil
import threading
import time

from toolchain.engine import files, rendezvous
from toolchain.engine.action import Action, ActionError, Crash, Record
from toolchain.engine.connector import Connector
from toolchain.engine.failures import DISK_FULL, describe_exit, describe_os_error, users_line
from toolchain.engine.own_code import OwnCode
from toolchain.engine.packages import Packages
from toolchain.engine.protocol import LOG, OUTPUTS, WORK, Image, Observe, Reply, Request
from toolchain.engine.step import Finished, Stage
from toolchain.engine.store import Store

_ATTEMPTS = 3


class Workers:
    def __init__(self, store: Store, root: str, packages: Packages, code: OwnCode, *, jobs: int, timeout: float):
        self._store = store
        self._root = root
        self._packages = packages
        self._code = code
        self._timeout = timeout
        self._slots = threading.Semaphore(jobs)
        self._connectors: dict[str, Connector] = {}
        self._lock = threading.Lock()

    def run(self, stage: Stage, action: Action) -> Finished:
        for _ in range(_ATTEMPTS):
            with self._store.scratch() as scratch:
                request = self._request(stage, action, scratch)
                with self._slots:
                    started = time.monotonic()
                    reply = self._connector(stage.image).exchange(request)
                    seconds = time.monotonic() - started
                if reply is not None:
                    return Finished(self._collect(reply, scratch), reply.cacheable, seconds)
        raise ActionError(f"the fork server went away {_ATTEMPTS} times; `doit doctor` may say why")

    def _connector(self, image: Image) -> Connector:
        with self._lock:
            if image.name not in self._connectors:
                version = rendezvous.version(image, self._packages, self._code)
                self._connectors[image.name] = Connector(image, version, self._store.location)
            return self._connectors[image.name]

    def _request(self, stage: Stage, action: Action, scratch: str) -> Request:
        for folder in (OUTPUTS, WORK):
            os.mkdir(os.path.join(scratch, folder))
        return Request(
            function=action.function,
            params=bytes(action.params),
            inputs={name: self._store.blob_path(digest) for name, digest in action.inputs.items()},
            scratch=scratch,
            environment=list(os.environb.items()),
            timeout=self._timeout,
            keyed_at_ns=self._packages.opened_at_ns,
            observe=Observe(self._root, self._store.location, stage.image.packages) if stage.observed else None,
        )

    def _collect(self, reply: Reply, scratch: str) -> Record:
        log = files.read(os.path.join(scratch, LOG)) or b""
        if shutil.disk_usage(scratch).free == 0:  # Native tools may truncate a file and say nothing.
            raise ActionError(describe_os_error(OSError(errno.ENOSPC, "", self._store.location)), log=log)
        if reply.error is not None or reply.exit_code is not None:
            text = log.decode(errors="replace")
            message = reply.error or describe_exit(reply.exit_code or 0, text, self._timeout)
            crash = Crash(users_line(text, reply.subject, self._root), reply.raised)
            raise ActionError(message, log=log, crash=None if message.startswith(DISK_FULL) else crash)
        folder = os.path.join(scratch, OUTPUTS)
        outputs = {name: self._store.take(os.path.join(folder, name)) for name in sorted(os.listdir(folder))}
        return Record(outputs, self._store.put(log) if log else None, reply.observed)
