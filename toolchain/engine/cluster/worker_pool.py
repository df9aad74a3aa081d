"""The cluster's workers that have our tools. Workers come and go, so each is checked when it is first seen."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from distributed import Client
from msgspec import Struct

from toolchain.engine.cache.differences import tool_changes
from toolchain.engine.cluster import worker
from toolchain.engine.cluster.installation import Inspect, Toolchain
from toolchain.engine.warnings import warn_once

_FRESH_SECONDS = 1
_ANSWER_SECONDS = 60
_WAIT_FOR_WORKERS_SECONDS = 30
_CHECKED_AT_ONCE = 32


class Worker(Struct, frozen=True):
    name: str
    threads: int
    toolchain: Toolchain | None = None
    refusal: str | None = None


class WorkerPool:
    def __init__(self, client: Client, ours: Toolchain, inspect: Inspect) -> None:
        self.client = client
        self.ours = ours
        self.inspect = inspect
        self._members: dict[str, Worker] = {}
        self._asked_at = float("-inf")
        self._lock = threading.Lock()

    def members(self) -> dict[str, Worker]:
        """Every worker by its address, including those that are refused."""
        with self._lock:
            if time.monotonic() - self._asked_at > _FRESH_SECONDS:
                present = self._present()
                known = {address: self._members[address] for address in present if address in self._members}
                new = [(address, facts) for address, facts in present.items() if address not in known]
                with ThreadPoolExecutor(_CHECKED_AT_ONCE) as pool:
                    self._members = known | dict(filter(None, pool.map(lambda pair: self._check(*pair), new)))
                self._asked_at = time.monotonic()
            return self._members

    def accepted(self) -> dict[str, Worker]:
        return {address: member for address, member in self.members().items() if member.refusal is None}

    def wait_for_any(self, *, refused_too: bool) -> dict[str, Worker]:
        """A cluster may be starting, or restarting its only worker, or have scaled down to none."""
        deadline, demand = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS, None
        while not (self.members() if refused_too else self.accepted()) and time.monotonic() < deadline:
            # An adaptive cluster starts a worker only for a task that is waiting.
            if demand is None or demand.done():
                demand = self.client.submit(time.sleep, 2 * _FRESH_SECONDS, pure=False)
            time.sleep(_FRESH_SECONDS / 4)
        return self.accepted()

    def check_again(self, name: str) -> None:
        with self._lock:
            self._members = {address: member for address, member in self._members.items() if member.name != name}
            self._asked_at = float("-inf")

    def _present(self) -> dict[str, dict[str, str]]:
        """`scheduler_info` would wait for ever on a scheduler that hangs."""
        identity: Any = self.client.sync(self.client.scheduler.identity, n_workers=-1, callback_timeout=_ANSWER_SECONDS)
        return dict(identity["workers"])

    def _check(self, address: str, facts: dict[str, str]) -> tuple[str, Worker] | None:
        name, threads = str(facts["name"]), int(facts["nthreads"])
        try:
            answer = self.client.run(
                worker.describe, self.inspect, workers=[address], callback_timeout=_ANSWER_SECONDS
            )[address]
            theirs = msgspec.msgpack.decode(answer, type=Toolchain)
        except Exception as error:  # Whatever its Python raised: it may have another lowerit, or none.
            if address not in self._present():
                return None
            refusal = f"it cannot run this lowerit ({type(error).__name__}: {error})"
        else:
            if theirs.digest == self.ours.digest:
                return address, Worker(name, threads, theirs)
            differences = "; ".join(
                tool_changes(self.ours.tools, theirs.tools, "{} is {} here and {} there", "{} differs")
            )
            refusal = f"its toolchain is {theirs.digest}, not {self.ours.digest}: {differences}"
        warn_once(f"worker {name}", f"the worker {name} is refused: {refusal}")
        return address, Worker(name, threads, refusal=refusal)
