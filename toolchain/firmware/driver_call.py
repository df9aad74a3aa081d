"""Finds the programs that need no runtime: those that only hand their inputs to one Ethos-U delegate."""

from executorch.exir import schema

from toolchain.ethosu.payload import locate_blocks, read_payload
from toolchain.program import Method
from toolchain.spec.bundle import DriverCall


def driver_call(method: Method) -> DriverCall | None:
    calls = method.instructions
    if len(calls) != 1 or not isinstance(calls[0], schema.DelegateCall) or method.delegates[0].id != "EthosUBackend":
        return None
    (delegate,) = method.payloads
    payload, arguments = read_payload(delegate), calls[0].args
    taken = list(zip(arguments, payload.inputs, strict=False))
    given = dict(zip(arguments[len(taken) :], payload.outputs, strict=True))
    inputs, outputs = (list(map(method.inner, side)) for side in (method.inputs, method.user_outputs(method.outputs)))
    if payload.persistent_size or not (all(index in inputs for index, _ in taken) and given.keys() >= set(outputs)):
        return None
    start, blocks = method.program.data.index(delegate), locate_blocks(delegate)
    commands, weights = blocks["cmd_data"], blocks["weight_data"]
    return DriverCall(
        commands_offset=start + commands.start,
        commands_bytes=commands.stop - commands.start,
        weights_offset=start + weights.start,
        weights_bytes=len(payload.weights),
        inputs=[(inputs.index(index), place.offset) for index, place in taken],
        outputs=[given[index].offset for index in outputs],
    )
