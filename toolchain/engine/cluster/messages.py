"""What passes between a build and a Dask worker, as MessagePack, so that Dask sees only bytes."""

from msgspec import Struct

from toolchain.engine.cache.action import Crash
from toolchain.engine.graph.step import Rule


class ActionRequest(Struct):
    toolchain: str
    """The digest that the worker's must have."""
    rule: Rule
    params: bytes
    inputs: dict[str, str]
    blobs: dict[str, bytes]
    timeout: float


class ActionReply(Struct):
    worker: str
    outputs: dict[str, bytes] = {}
    log: bytes = b""
    cacheable: bool = False
    observed: dict[str, str] = {}
    """What the tools used on the worker. The reply is of use only if the client has the same."""
    seconds: float = 0.0
    error: str | None = None
    crash: Crash | None = None
    is_unfit: bool = False
    """Set if the worker turned out to have other tools, as it may after a restart."""
