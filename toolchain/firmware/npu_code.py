"""One call of the NPU's driver, as C."""

from collections.abc import Iterator

from toolchain.ethosu.payload import Payload, locate_blocks
from toolchain.spec.bundle import DriverCall


def driver_call(program: bytes, delegate: bytes, inputs: list[tuple[int, int]], outputs: list[int]) -> DriverCall:
    start, blocks = program.index(delegate), locate_blocks(delegate)
    places = ((start + block.start, block.stop - block.start) for block in (blocks["cmd_data"], blocks["weight_data"]))
    return DriverCall(*next(places), *next(places), inputs, outputs)


def npu_lines(call: DriverCall, payload: Payload) -> Iterator[str]:
    places = (call.commands_offset, call.commands_bytes, call.weights_offset, call.weights_bytes, payload.scratch_size)
    yield f"if ((status = run_npu(scratch, fast_scratch, {', '.join(map(str, places))})) != 0) return status;"
    yield from (f"LOWERIT_INVALIDATE_DCACHE(scratch + {output.offset}, {output.size});" for output in payload.outputs)
