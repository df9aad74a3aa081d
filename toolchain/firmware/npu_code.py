"""The NPU of a bundle, and one call of its driver as C."""

from collections.abc import Iterator

from toolchain.ethosu.payload import Payload, locate_blocks
from toolchain.spec.bundle import DriverCall, Npu
from toolchain.spec.params import Compile
from toolchain.spec.stage_reports import Compiled
from toolchain.vela.options import hardware_options


def driver_call(program: bytes, delegate: bytes, inputs: list[tuple[int, int]], outputs: list[int]) -> DriverCall:
    start, blocks = program.index(delegate), locate_blocks(delegate)
    places = ((start + block.start, block.stop - block.start) for block in (blocks["cmd_data"], blocks["weight_data"]))
    return DriverCall(*next(places), *next(places), inputs, outputs)


def npu_lines(call: DriverCall, payload: Payload) -> Iterator[str]:
    places = (call.commands_offset, call.commands_bytes, call.weights_offset, call.weights_bytes, payload.scratch_size)
    yield f"if ((status = run_npu(scratch, fast_scratch, {', '.join(map(str, places))})) != 0) return status;"
    yield from (f"LOWERIT_INVALIDATE_DCACHE(scratch + {output.offset}, {output.size});" for output in payload.outputs)


def npu_of(params: Compile, compiled: Compiled) -> Npu:
    accelerator, _, system_config, memory_mode = hardware_options(params).values()
    product, macs = map(int, accelerator.removeprefix("ethos-u").split("-"))
    return Npu(accelerator, product, macs, system_config, memory_mode, params.flags, compiled.ports)
