"""Chooses where an action runs: on this machine's fork servers, or on a cluster. Both are loaded only on first use."""

import contextlib
import os
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from toolchain.engine.cache.action import Action
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.builder import Executor
from toolchain.engine.graph.step import Finished, Rule
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers.protocol import OnProgress
from toolchain.spec.errors import UsageError

if TYPE_CHECKING:
    from toolchain.engine.cluster.client import Cluster
    from toolchain.engine.cluster.installation import Inspect

_THREADS_FOR_A_CLUSTER = 512


class Executors(contextlib.ExitStack):
    """As a context manager, it closes the connection to the cluster that `prepare` may have opened."""

    def __init__(
        self,
        store: Store,
        root: str,
        packages: Packages,
        code: OwnCode,
        *,
        jobs: int,
        timeout: float,
        always: bool = False,
        inspect: "Inspect | None" = None,
    ) -> None:
        """`inspect` describes a machine's tools. Without it, no cluster is used."""
        super().__init__()
        self._store = store
        self._root = root
        self._packages = packages
        self._code = code
        self._jobs = jobs
        self._timeout = timeout
        self._always = always
        self._inspect = inspect
        self._local: Executor | None = None
        self._cluster: Cluster | None = None
        self._lock = threading.Lock()

    def prepare(self, rules: Iterable[Rule]) -> int:
        """Gets ready to run actions of these rules. Returns how many threads should wait for them."""
        cluster = self.cluster() if not all(rule.observed for rule in rules) else None
        # A thread that waits for another's equal action must not leave a core idle.
        here = 2 * self._jobs if self._jobs > 1 else 1
        # Workers may join at any time, so there are threads to spare, and the cluster lets only enough through.
        return here + max(2 * cluster.slots, _THREADS_FOR_A_CLUSTER) if cluster else here

    def run(self, rule: Rule, action: Action, on_progress: OnProgress) -> Finished:
        return (self._cluster or self._on_this_machine()).run(rule, action, on_progress)

    def cluster(self) -> "Cluster | None":
        """Connects, if LOWERIT_CLUSTER names one."""
        if self._cluster is None and self._inspect and (address := os.environ.get("LOWERIT_CLUSTER", "").strip()):
            try:
                from toolchain.engine.cluster.client import Cluster, connect
            except ModuleNotFoundError as error:
                advice = "install lowerit with its extra `cluster`"
                raise UsageError(f"LOWERIT_CLUSTER needs {error.name}; {advice}") from None
            pool = self.enter_context(connect(address, self._inspect().toolchain, self._inspect))
            self.callback(setattr, self, "_cluster", None)
            local, probes = self._on_this_machine(), Probes(self._root, self._store.memo, self._packages)
            self._cluster = Cluster(pool, self._store, probes, local, timeout=self._timeout, always=self._always)
        return self._cluster

    def _on_this_machine(self) -> Executor:
        with self._lock:
            if self._local is None:
                from toolchain.engine.workers.connector import Servers
                from toolchain.engine.workers.local import LocalExecutor

                servers = Servers(self._packages, self._code, self._store.location)
                self._local = LocalExecutor(self._store, self._root, servers, jobs=self._jobs, timeout=self._timeout)
            return self._local
