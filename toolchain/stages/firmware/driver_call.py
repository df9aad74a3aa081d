"""Finds the programs that need no runtime: those that only hand their inputs to one Ethos-U delegate."""

from executorch.exir import schema

from toolchain.ethosu.payload import locate_blocks, read_payload
from toolchain.internals.pte import PTEFile, payloads
from toolchain.runners.common.values import user_outputs
from toolchain.spec.bundle import DriverCall


def driver_call(pte: PTEFile, data: bytes) -> DriverCall | None:
    plan = pte.program.execution_plan[0]
    calls = [instruction.instr_args for instruction in plan.chains[0].instructions]
    if len(calls) != 1 or not isinstance(calls[0], schema.DelegateCall) or plan.delegates[0].id != "EthosUBackend":
        return None
    (delegate,) = payloads(pte)
    payload, arguments = read_payload(delegate), calls[0].args
    taken = list(zip(arguments, payload.inputs, strict=False))
    given = dict(zip(arguments[len(taken) :], payload.outputs, strict=True))
    outputs = user_outputs(plan, plan.outputs)
    if payload.persistent_size or not (
        all(index in plan.inputs for index, _ in taken) and given.keys() >= set(outputs)
    ):
        return None
    start, blocks = data.index(delegate), locate_blocks(delegate)
    commands, weights = blocks["cmd_data"], blocks["weight_data"]
    return DriverCall(
        commands_offset=start + commands.start,
        commands_bytes=commands.stop - commands.start,
        weights_offset=start + weights.start,
        weights_bytes=len(payload.weights),
        inputs=[(plan.inputs.index(index), place.offset) for index, place in taken],
        outputs=[given[index].offset for index in outputs],
    )
