"""The graph that the builder walks. A step becomes an action once the steps that feed it have been built."""

from typing import Any, Literal

from msgspec import Struct

from toolchain.engine.cache.action import Action, ActionError, Record, Span
from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.workers.protocol import Image


class Stage(Struct, frozen=True):
    name: str
    function: str
    """`module:function`, taking a Job."""
    image: Image
    tools: dict[str, str]
    shown: tuple[str, ...]
    """The endings of the names of outputs that are copied to the build folder."""
    supersedes: tuple[str, ...] = ()
    """Stages whose files, in this one's folder and below, are withdrawn when its own change."""
    observed: bool = False
    """It runs a user's code, so what it reads is known only afterwards."""
    report: str | None = None
    """An output that the planner reads."""
    shown_in: str | None = None
    """In the place of `shown`: a subfolder that gets every output but the report, and nothing else."""


class Feed(Struct, frozen=True):
    step: "Step"
    endings: tuple[str, ...]
    renamed: str | None = None


class Constant:
    """An input that no step makes, such as a configuration file. Read once, so its digest is that of what is used."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.digest = digest_bytes(data)


class Step(Struct, eq=False):
    name: str
    stage: Stage
    folder: str
    label: str
    """Tells its stamp and its log from those of the other steps in that folder."""
    params: bytes
    feeds: tuple[Feed, ...] = ()
    constants: dict[str, Constant] = {}
    report_type: Any = None
    """What its stage's report must decode as, if it is to be taken from another machine."""


class Finished(Struct, frozen=True):
    record: Record
    cacheable: bool
    span: Span


class Outcome(Struct, frozen=True):
    status: Literal["ran", "cached", "fetched", "failed", "blocked"]
    action: Action | None = None
    record: Record | None = None
    report: bytes | None = None
    span: Span = Span()
    error: ActionError | None = None
