"""An action is all that decides a stage's outputs. Its key alone decides whether they are stale."""

import time
from dataclasses import KW_ONLY, dataclass, field

import msgspec
from msgspec import Struct

from toolchain.engine.cache.digests import digest_bytes
from toolchain.spec.errors import BadPass, Mistake


class Action(Struct, frozen=True):
    """An action holds no name of a model, case or target, so equal work is shared wherever it arises."""

    function: str
    params: msgspec.Raw
    inputs: dict[str, str]
    tools: dict[str, str]

    def key(self) -> str:
        return digest_bytes(msgspec.json.encode(self, order="deterministic"))


class Record(Struct, frozen=True, omit_defaults=True):
    """What one run of an action made, as digests of blobs."""

    outputs: dict[str, str]
    log: str | None = None
    observed: dict[str, str] = {}
    """What the run found as it went (see observe/probes.py). The record applies only while all of that still holds."""
    limitation: str | None = None
    """Why the run's system calls were not observed, if they were not."""
    is_private: bool = False
    """The files that it read must not be named to a shared cache."""

    @property
    def blobs(self) -> set[str]:
        return {*self.outputs.values(), *filter(None, [self.log])}


class Crash(Struct, frozen=True):
    where: str | None
    """The user's file and line."""
    raised: tuple[str, ...]
    """The class of the stage's exception and its bases; empty after a signal or a time-out."""
    mistake: Mistake | None = None
    timed_out: bool = False
    bad_pass: BadPass | None = None


class Span(Struct, frozen=True):
    """When and where a step's work was done."""

    started: float = 0.0
    """On this machine's monotonic clock."""
    seconds: float = 0.0
    worker: str | None = None

    @classmethod
    def since(cls, started: float) -> "Span":
        return cls(started, time.monotonic() - started)


@dataclass(eq=False)
class ActionError(Exception):
    """An action crashed, timed out or could not be stored. Never cached."""

    message: str
    _: KW_ONLY
    log: bytes = b""
    crash: Crash | None = None
    """None when the fault is the machine's, such as a full disk, which no case can declare as expected."""
    span: Span = field(default_factory=Span)
    observed: dict[str, str] = field(default_factory=dict)
    """What its tools had used by then."""

    @property
    def log_or_message(self) -> bytes:
        return self.log or self.message.encode(errors="replace") + b"\n"
