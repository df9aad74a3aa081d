"""Writes the steps of a program that needs no runtime as lines of C."""

import math
from collections.abc import Iterator

from toolchain.ethosu.payload import read_payload
from toolchain.firmware.npu_code import driver_call, npu_lines
from toolchain.program import Program
from toolchain.program.c_kernels import C_TYPES, COPY, Block, Loop, NeedsRuntimeError
from toolchain.program.without_runtime import MethodSteps, NpuCall, Plan
from toolchain.spec.bundle import DriverCall, PlainC

_ALIGNMENT = 8


class CCode:
    def __init__(self, program: Program) -> None:
        self._program, self._plan = program, Plan(program)
        self._payloads = list(map(read_payload, program.payloads))
        if any(payload.persistent_size for payload in self._payloads):
            raise NeedsRuntimeError("one of its delegates keeps state of its own")
        for call in (step for method in self._plan.methods for step in method.steps if isinstance(step, NpuCall)):
            payload = self._payloads[call.delegate]
            for block, place in zip(call.inputs + call.outputs, payload.inputs + payload.outputs, strict=True):
                if block.size != place.size:
                    raise NeedsRuntimeError("one of its delegates takes a tensor in another type than it is given")
                block.offset = place.offset if block.home == "scratch" else block.offset

    def plain_c(self) -> PlainC:
        start = [
            f"memcpy({self._at(block)}, {self._stored(block.data)}, {block.size});"
            if block.data
            else f"memset({self._at(block)}, 0, {block.size});"
            for block in self._plan.state.values()
        ]
        return PlainC([list(self._lines(method)) for method in self._plan.methods], start, self._plan.pool_bytes)

    def only_call(self) -> DriverCall | None:
        """It is for a program that only hands its inputs to one delegate."""
        (method, *others) = self._plan.methods
        call, *more = method.steps
        if others or more or self._plan.pool_bytes or not isinstance(call, NpuCall):
            return None
        if {block.home for block in call.inputs} - {"input"} or {block.home for block in method.outputs} != {"scratch"}:
            return None
        inputs = [
            (block.offset, place.offset) for block, place in zip(call.inputs, self._payloads[0].inputs, strict=True)
        ]
        return self._driver_call(0, inputs, [block.offset for block in method.outputs])

    def _driver_call(self, delegate: int, inputs: list[tuple[int, int]], outputs: list[int]) -> DriverCall:
        return driver_call(self._program.data, self._program.payloads[delegate], inputs, outputs)

    def _lines(self, method: MethodSteps) -> Iterator[str]:
        for step in method.steps:
            yield from self._npu(step) if isinstance(step, NpuCall) else self._loop(step)
        yield from (f"outputs[{number}] = {self._at(block)};" for number, block in enumerate(method.outputs))

    def _npu(self, call: NpuCall) -> Iterator[str]:
        payload = self._payloads[call.delegate]
        for block, place in zip(call.inputs, payload.inputs, strict=True):
            if block.home != "scratch":
                yield f"memmove(scratch + {place.offset}, {self._at(block)}, {block.size});"
        yield from npu_lines(self._driver_call(call.delegate, [], []), payload)
        for block, place in zip(call.outputs, payload.outputs, strict=True):
            if block.home != "scratch":
                yield f"memcpy({self._at(block)}, scratch + {place.offset}, {block.size});"

    def _loop(self, loop: Loop) -> Iterator[str]:
        shape = loop.views[0].meta.shape
        if not math.prod(shape):
            return
        metas, axes = [view.meta.expand(shape) for view in loop.views], list[tuple[int, list[int]]]()
        for axis in sorted(
            (axis for axis, size in enumerate(shape) if size > 1), key=lambda axis: -metas[0].stride(axis)
        ):
            size, strides = shape[axis], [meta.stride(axis) for meta in metas]
            # Axes that follow each other in every view are one.
            outer = axes.pop()[0] if axes and axes[-1][1] == [size * stride for stride in strides] else 1
            axes.append((outer * size, strides))
        run = axes.pop()[0] if loop.statement == COPY and axes and axes[-1][1] == [1, 1] else 0
        elements = []
        for number, (view, meta) in enumerate(zip(loop.views, metas, strict=True)):
            steps = [f"i{at} * {strides[number]}" for at, (_, strides) in enumerate(axes) if strides[number]]
            pointer = f"({'const ' * bool(number)}{C_TYPES[meta.dtype]} *)({'const ' * bool(number)}void *)"
            elements.append(f"({pointer}({self._at(view.block)}))[{' + '.join([str(meta.storage_offset()), *steps])}]")
        statement = f"memmove(&{{0}}, &{{1}}, {run * metas[0].itemsize});" if run else loop.statement
        heads = "".join(f"for (int32_t i{at} = 0; i{at} < {size}; i{at}++) " for at, (size, _) in enumerate(axes))
        yield from (f"{heads}{{", f"    {statement.format(*elements)}", "}")

    def _at(self, block: Block) -> str:
        if block.home == "input":
            return f"inputs[{block.offset}]"
        if block.home == "constant":
            return self._stored(block.data or b"")
        return f"{'scratch' if block.home == 'scratch' else 'pool'} + {block.offset}"

    def _stored(self, data: bytes) -> str:
        """Any aligned place in the .pte that has these bytes will do."""
        at = self._program.data.index(data)
        while at % _ALIGNMENT:
            at = self._program.data.index(data, at + -at % _ALIGNMENT)
        return f"program + {at}"
