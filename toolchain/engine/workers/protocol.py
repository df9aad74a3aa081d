"""What passes between a build and a fork server.

A connection serves one action. The client sends one byte, FRESH or WARM, another with its standard streams if the
action runs in the foreground, and then a request. It gets any number of reports of progress, and then the result.
Each of those is a line of JSON.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from toolchain.spec.errors import BadPass, Mistake

Debugging = Literal["foreground", "pdb"] | None


class Observe(Struct):
    """Asks that the action run in the workspace, and that what it reads be recorded."""

    root: str
    search_path: list[str]
    """Where the client looks for packages. It will ask the same questions, and must get the same answers."""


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
    cache: str
    keyed_packages: tuple[str, ...]
    build: str
    """This name is new for each build, and so tells a warm worker when to look for edits to what it has loaded."""
    fit_server: str | None
    """The server whose sources were found unchanged earlier in this build."""
    known_parts: dict[str, str] = {}
    """Until there is one, the digests of the sources that the client has looked at in this build."""
    cores: int = 1
    debugging: Debugging = None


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
    bad_pass: BadPass | None = None
    observed: dict[str, str] = {}
    limitation: str | None = None
    cacheable: bool = True
    is_private: bool = False
    exit_code: int | None = None
    """Set by the server itself when the child ended without replying; negative for a signal."""
    seconds: float = 0.0
    """Beside `exit_code`: how long the child lived."""
    is_disk_full: bool = False
    outdated: tuple[str, ...] = ()
    """If there are any, the action was not run: these questions had other answers when the tools depended on them."""
    is_reloading: bool = False
    """Beside `outdated`: the server imports the edited code anew, so the same address will do."""
    fit_server: str | None = None


class Image(Struct, frozen=True):
    """What a server holds in memory."""

    name: str
    modules: tuple[str, ...]
    """The modules that it imports before it forks."""
    packages: tuple[str, ...] = ()
    watched: tuple[str, ...] = ()
    warm_up: str | None = None
    """The last of `modules`, whose `warm_up()` it then calls. A worker calls its `reset()` between actions."""
    base: str | None = None
    """A module that stays loaded while the others are imported anew. It has a `warm_up()` too."""
    by_function: tuple[str, ...] = ()
    """Folders of watched packages in which a record depends only on the bodies of the functions that ran."""


FRESH, WARM = b"f", b"w"
"""Whether the action needs a process of its own, or may go to a worker that has run others."""
IDLE = b"i"
"""What a warm worker sends the server when it can take another connection."""
OUTPUTS = "outputs"
WORK = "work"
LOG = "log"
