"""Where a session's actions run: on this machine's fork servers, or for a while on a cluster. Both load late."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.cluster.installation import Toolchain
from toolchain.engine.graph.builder import Executor
from toolchain.plan.catalog import inspect_installation
from toolchain.spec.errors import UsageError


class Executors:
    def __init__(
        self, store: Store, root: str, packages: Packages, code: OwnCode, *, jobs: int, timeout: float
    ) -> None:
        self._store = store
        self._root = root
        self._packages = packages
        self._code = code
        self._jobs = jobs
        self._timeout = timeout
        self._local: Executor | None = None
        self._cluster: Executor | None = None
        self._lock = threading.Lock()

    def current(self) -> Executor:
        with self._lock:
            if self._local is None:
                from toolchain.engine.workers.connector import Servers
                from toolchain.engine.workers.local import Workers

                servers = Servers(self._packages, self._code, self._store.location)
                self._local = Workers(self._store, self._root, servers, jobs=self._jobs, timeout=self._timeout)
            return self._cluster or self._local

    @contextlib.contextmanager
    def on_cluster(self, toolchain: Callable[[], Toolchain], *, always: bool) -> Iterator[int]:
        if not (address := os.environ.get("LOWERIT_CLUSTER", "").strip()):
            yield 0
            return
        try:
            from toolchain.engine.cluster.client import Cluster, connect
        except ModuleNotFoundError as error:
            raise UsageError(f"LOWERIT_CLUSTER needs {error.name}; install lowerit with its extra `cluster`") from None
        with connect(address, toolchain(), inspect_installation) as pool:
            self._cluster = Cluster(pool, self._store, self.current(), timeout=self._timeout, always=always)
            try:
                yield sum(member.threads for member in pool.accepted().values())
            finally:
                self._cluster = None
