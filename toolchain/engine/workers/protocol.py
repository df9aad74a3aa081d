"""What passes between a build and a fork server.

A connection serves one action. The client sends one byte, FRESH or WARM, and then a request. It gets any number of
reports of progress, and then the result. Each of those is a line of JSON.
"""

from collections.abc import Callable

from msgspec import Struct

from toolchain.spec.errors import Mistake


class Observe(Struct):
    """Asks that the action run in the workspace, and that what it reads be recorded."""

    root: str
    cache: str
    search_path: list[str]
    """Where the client looks for packages. It will ask the same questions, and must get the same answers."""
    known: dict[str, str]
    """Answers that the client has already, and that would cost an observed process a thousand system calls."""


class Request(Struct):
    function: str
    params: bytes
    inputs: dict[str, str]
    scratch: str
    environment: list[tuple[bytes, bytes]]
    timeout: float
    observe: Observe | None
    keyed_at_ns: int
    """When the client began to compute its keys."""
    cores: int = 1


class Progress(Struct, frozen=True, tag=True):
    done: int
    total: int
    unit: str
    seconds_left: float


OnProgress = Callable[[Progress], None]


class Reply(Struct, omit_defaults=True, tag=True):
    error: str | None = None
    raised: tuple[str, ...] = ()
    mistake: Mistake | None = None
    subject: tuple[str, int] | None = None
    observed: dict[str, str] = {}
    limitation: str | None = None
    cacheable: bool = True
    exit_code: int | None = None
    """Set by the server itself when the child ended without replying; negative for a signal."""
    seconds: float = 0.0
    """Beside `exit_code`: how long the child lived."""
    is_disk_full: bool = False


class Image(Struct, frozen=True):
    """What a server holds in memory."""

    name: str
    modules: tuple[str, ...]
    """The modules that it imports before it forks."""
    packages: tuple[str, ...] = ()
    watched: dict[str, tuple[str, ...]] = {}
    warm_up: str | None = None
    """One of `modules`, whose `warm_up()` it then calls. A worker calls its `reset()` between actions."""


FRESH, WARM = b"f", b"w"
"""Whether the action needs a process of its own, or may go to a worker that has run others."""
IDLE = b"i"
"""What a warm worker sends the server when it can take another connection."""
OUTPUTS = "outputs"
WORK = "work"
LOG = "log"
