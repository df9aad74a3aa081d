"""The hazards and the sizes of code for the NPU that did not come from our own TOSA."""

from collections.abc import Sequence

from toolchain import ethosu
from toolchain.spec.params import Compile
from toolchain.spec.stage_reports import AppliedWorkaround, Compiled, DelegateCost
from toolchain.vela.examination import Examined
from toolchain.vela.memory import bus_ports, constants_are_in_sram
from toolchain.vela.options import hardware_options


def report_on(delegates: Sequence[Examined], params: Compile) -> Compiled:
    """It has no cycles, which only Vela can estimate."""
    options, numbered = hardware_options(params), list(enumerate(delegates))
    return Compiled(
        costs=tuple(_cost(one.build.payload, one.build.fast_scratch_bytes) for one in delegates),
        constants_in_ram=constants_are_in_sram(options),
        workarounds=tuple(
            AppliedWorkaround(held.name, at, held.node) for at, one in numbered for held in one.held_back
        ),
        faults=tuple(f"delegate {at} {fault}" for at, one in numbered for fault in one.faults),
        doubts=tuple(
            f"delegate {at} could not be checked for hazards: {one.obstacle}" for at, one in numbered if one.obstacle
        ),
        ports=bus_ports(options),
    )


def _cost(code: bytes, fast_scratch_bytes: int | None) -> DelegateCost:
    payload = ethosu.read_payload(code)
    if fast_scratch_bytes is None:  # No file states it, so it is found by running the code.
        try:
            fast_scratch_bytes = ethosu.simulate(code, [bytes(port.size) for port in payload.inputs]).fast_scratch_bytes
        except ethosu.SimulatorError:  # `execute` meets the same fault, and reports it.
            fast_scratch_bytes = 0
    return DelegateCost(
        0, 0.0, len(payload.weights), len(payload.commands), (), payload.scratch_size, fast_scratch_bytes
    )
