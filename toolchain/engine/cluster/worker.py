"""What runs in a Dask worker's process. It imports no torch: each action goes to a fork server, as it does locally."""

import msgspec
from distributed import get_worker

from toolchain.engine.cache.action import Action, ActionError
from toolchain.engine.cache.store import Store, default_location
from toolchain.engine.cluster.installation import Inspect, Toolchain
from toolchain.engine.cluster.messages import ActionReply, ActionRequest
from toolchain.engine.workers.connector import Servers
from toolchain.engine.workers.failures import describe_os_error
from toolchain.engine.workers.local import Workers

_latest: list[tuple[Toolchain, Servers]] = []


def describe(inspect: Inspect) -> bytes:
    """Each build asks once, so an upgrade on this machine is seen by the next."""
    installation = inspect()
    _latest[:] = [(installation.toolchain, Servers(installation.packages, installation.code, default_location()))]
    return msgspec.msgpack.encode(installation.toolchain)


def perform(inspect: Inspect, message: bytes) -> bytes:
    order, delivery = msgspec.msgpack.decode(message, type=ActionRequest), ActionReply(str(get_worker().name))
    if not _latest:
        describe(inspect)
    toolchain, servers = _latest[0]
    delivery.is_unfit = toolchain.digest != order.toolchain or not toolchain.has_drivers_for(order.stage.tools)
    try:
        if not delivery.is_unfit:
            _run(order, servers, delivery)
    except ActionError as error:  # Returned and not raised, so that Dask neither logs nor retries it.
        delivery.error, delivery.log, delivery.crash = error.message, error.log, error.crash
        delivery.seconds = error.span.seconds
    except OSError as error:
        delivery.error = describe_os_error(error)
    return msgspec.msgpack.encode(delivery)


def _run(order: ActionRequest, servers: Servers, delivery: ActionReply) -> None:
    with Store(default_location()).scratch() as folder:  # So that a worker's disk never fills up.
        store = Store(folder)
        for data in order.blobs.values():
            store.put(data)
        action = Action(order.stage.function, msgspec.Raw(order.params), order.inputs, order.stage.tools)
        finished = Workers(store, folder, servers, jobs=1, timeout=order.timeout).run(order.stage, action)
        record = finished.record
        delivery.outputs = {name: store.read(digest) for name, digest in record.outputs.items()}
        delivery.log = store.read(record.log) if record.log else b""
        delivery.cacheable, delivery.seconds = finished.cacheable, finished.span.seconds
