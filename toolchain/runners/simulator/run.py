"""Executes the Ethos-U delegates of the final .pte on our simulator."""

from collections.abc import Callable

import torch

from toolchain import ethosu
from toolchain.program.values import raw_bytes
from toolchain.runners.common.interpreter import interpret
from toolchain.runners.common.request import Run, RunRequest
from toolchain.spec.errors import CannotRunError, ProgramFaultError


def run(request: RunRequest) -> Run:
    simulators: dict[int, ethosu.Simulator] = {}

    def run_delegate(
        number: int, payload: bytes, tensors: list[torch.Tensor], log: Callable[[str], None]
    ) -> list[bytes]:
        try:
            if number not in simulators:
                simulators[number] = ethosu.Simulator(payload, fast_scratch_bytes=request.fast_scratch_bytes[number])
            ports = simulators[number].payload
            if len(ports.inputs) + len(ports.outputs) != len(tensors):
                found = f"{len(ports.inputs)} inputs and {len(ports.outputs)} outputs"
                raise ProgramFaultError(f"delegate {number} is given {len(tensors)} tensors, but Vela left it {found}")
            inputs = [raw_bytes(tensor) for tensor in tensors[: len(ports.inputs)]]
            simulation = simulators[number].run(inputs)
        except ethosu.UnsupportedCommand as error:
            raise CannotRunError("unsupported", f"the simulator cannot execute delegate {number}: {error}") from None
        except ethosu.SimulatorError as error:
            raise ProgramFaultError(f"delegate {number}: {error}") from None
        for operation in simulation.operations:
            log(operation)
        return list(simulation.outputs)

    return interpret(request, run_delegate, "ethos-u-simulator")
