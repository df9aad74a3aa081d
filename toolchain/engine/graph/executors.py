"""Chooses where an action runs: on this machine's fork servers, or on a cluster. Both are loaded only on first use."""

import contextlib
import os
import threading
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from toolchain.engine.cache.action import Action
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.builder import Executor
from toolchain.engine.graph.step import Finished, Rule
from toolchain.engine.observe.probes import Probes
from toolchain.engine.workers.protocol import Debugging, OnProgress
from toolchain.spec.errors import UsageError

if TYPE_CHECKING:
    from toolchain.engine.cluster.client import Cluster
    from toolchain.engine.cluster.installation import Inspect

_THREADS_FOR_A_CLUSTER = 512


@dataclass(eq=False)
class Executors(contextlib.ExitStack):
    """As a context manager, it closes the connection to the cluster that `prepare` may have opened."""

    store: Store
    root: str
    packages: Packages
    code: OwnCode
    _: KW_ONLY
    jobs: int
    timeout: float
    always: bool = False
    debugging: Debugging = None
    inspect: "Inspect | None" = None
    """Describes a machine's tools. Without it, no cluster is used."""

    def __post_init__(self) -> None:
        super().__init__()
        self._local: Executor | None = None
        self._cluster: Cluster | None = None
        self._lock = threading.Lock()

    @property
    def has_a_core_to_spare(self) -> bool:
        """Whether an action may run here while we still look others up, and so before `prepare`."""
        return self.jobs > 1 and not os.environ.get("LOWERIT_CLUSTER", "").strip()

    def prepare(self, rules: Iterable[Rule]) -> int:
        """Gets ready to run actions of these rules. Returns how many threads should wait for them."""
        cluster = self.cluster() if not all(rule.observed for rule in rules) else None
        # A thread that waits for another's equal action must not leave a core idle.
        here = 2 * self.jobs if self.jobs > 1 else 1
        # Workers may join at any time, so there are threads to spare, and the cluster lets only enough through.
        return here + max(2 * cluster.slots, _THREADS_FOR_A_CLUSTER) if cluster else here

    def run(self, rule: Rule, action: Action, on_progress: OnProgress) -> Finished:
        return (self._cluster or self._on_this_machine()).run(rule, action, on_progress)

    def cluster(self) -> "Cluster | None":
        """Connects, if LOWERIT_CLUSTER names one."""
        if self._cluster is None and self.inspect and (address := os.environ.get("LOWERIT_CLUSTER", "").strip()):
            try:
                from toolchain.engine.cluster.client import Cluster, connect
            except ModuleNotFoundError as error:
                advice = "install lowerit with its extra `cluster`"
                raise UsageError(f"LOWERIT_CLUSTER needs {error.name}; {advice}") from None
            pool = self.enter_context(connect(address, self.inspect().toolchain, self.inspect))
            self.callback(setattr, self, "_cluster", None)
            local, probes = self._on_this_machine(), Probes(self.root, self.store.memo, self.packages)
            self._cluster = Cluster(pool, self.store, probes, local, timeout=self.timeout, always=self.always)
        return self._cluster

    def _on_this_machine(self) -> Executor:
        with self._lock:
            if self._local is None:
                from toolchain.engine.workers.connector import Servers
                from toolchain.engine.workers.local import LocalExecutor

                servers = Servers(self.packages, self.code, self.store.location)
                self._local = LocalExecutor(
                    self.store, self.root, servers, jobs=self.jobs, timeout=self.timeout, debugging=self.debugging
                )
            return self._local
