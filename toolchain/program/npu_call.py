"""Tells the programs that need no runtime: those that only hand their inputs to one Ethos-U delegate."""

from executorch.exir import schema

from toolchain.program import Program


def is_one_npu_call(program: Program) -> bool:
    method, *others = program.methods
    calls = method.instructions
    if others or len(calls) != 1 or not isinstance(calls[0], schema.DelegateCall):
        return False
    inputs, outputs = ({*map(method.inner, ports)} for ports in (method.inputs, method.outputs))
    return method.delegates[0].id == "EthosUBackend" and outputs <= {*calls[0].args} <= inputs | outputs
