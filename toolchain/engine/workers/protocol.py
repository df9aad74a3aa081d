"""What passes between a build and a fork server: one request per connection, and one reply, each a line of JSON."""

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


class Reply(Struct, omit_defaults=True):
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
    """One of `modules`, whose `warm_up()` it then calls."""


OUTPUTS = "outputs"
WORK = "work"
LOG = "log"
