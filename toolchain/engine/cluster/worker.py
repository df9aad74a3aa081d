"""What runs in a Dask worker's process. It imports no torch: each action goes to a fork server, as it does locally."""

import msgspec
from distributed import get_worker

from toolchain.engine.cache.action import Action, ActionError
from toolchain.engine.cache.store import Store, default_location
from toolchain.engine.cluster.installation import Inspect, Toolchain
from toolchain.engine.cluster.messages import ActionReply, ActionRequest
from toolchain.engine.workers.connector import Servers
from toolchain.engine.workers.failures import describe_os_error
from toolchain.engine.workers.local import LocalExecutor

_latest: list[tuple[Toolchain, Servers]] = []


def describe(inspect: Inspect) -> bytes:
    """Each build asks once, so an upgrade on this machine is seen by the next."""
    installation = inspect()
    _latest[:] = [(installation.toolchain, Servers(installation.packages, installation.code, default_location()))]
    return msgspec.msgpack.encode(installation.toolchain)


def perform(inspect: Inspect, message: bytes) -> bytes:
    request, reply = msgspec.msgpack.decode(message, type=ActionRequest), ActionReply(str(get_worker().name))
    if not _latest:
        describe(inspect)
    toolchain, servers = _latest[0]
    reply.is_unfit = toolchain.digest != request.toolchain or not toolchain.has_drivers_for(request.rule.tools)
    try:
        if not reply.is_unfit:
            _run(request, servers, reply)
    except ActionError as error:  # Returned and not raised, so that Dask neither logs nor retries it.
        reply.error, reply.log, reply.crash = error.message, error.log, error.crash
        reply.seconds, reply.observed = error.span.seconds, error.observed
    except OSError as error:
        reply.error = describe_os_error(error)
    return msgspec.msgpack.encode(reply)


def _run(request: ActionRequest, servers: Servers, reply: ActionReply) -> None:
    with Store(default_location()).scratch() as folder:  # So that a worker's disk never fills up.
        store = Store(folder)
        for data in request.blobs.values():
            store.put(data)
        action = Action(request.rule.function, msgspec.Raw(request.params), request.inputs, request.rule.tools)
        finished = LocalExecutor(store, folder, servers, jobs=1, timeout=request.timeout).run(request.rule, action)
        record = finished.record
        reply.outputs = {name: store.read(digest) for name, digest in record.outputs.items()}
        reply.log = store.read(record.log) if record.log else b""
        reply.cacheable, reply.seconds, reply.observed = finished.cacheable, finished.span.seconds, record.observed
