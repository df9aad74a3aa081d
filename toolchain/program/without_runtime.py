"""A program as steps that plain C can take, and the memory that they need.

ExecuTorch plans a buffer for every tensor. Here an input is read where the caller has it, and the first delegate's
inputs and the last one's outputs lie in the NPU's scratch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from executorch.exir import schema

from toolchain.ethosu.payload import read_payload
from toolchain.internals.pte import get_scalar_type
from toolchain.program import SHARED_BUFFER, Method, Program
from toolchain.program.c_kernels import C_TYPES, Block, Loop, NeedsRuntimeError, View, loops_of
from toolchain.program.values import byte_size, tensor_from

_ALIGNMENT = 8


CountOutputs = Callable[[bytes], int]
"""Tells how many of a delegate's arguments are outputs. Before it is compiled, a delegate holds TOSA."""


def _of_compiled_code(delegate: bytes) -> int:
    return len(read_payload(delegate).outputs)


class NpuCall(NamedTuple):
    delegate: int
    inputs: list[Block]
    outputs: list[Block]


class Plan:
    def __init__(self, program: Program, count_outputs: CountOutputs = _of_compiled_code) -> None:
        """Raises NeedsRuntimeError, which says why."""
        backends = {delegate.id for method in program.methods for delegate in method.delegates}
        if backends != {"EthosUBackend"}:
            raise NeedsRuntimeError(f"it has a delegate for {min(backends)}" if backends else "it has no delegate")
        self.state: dict[tuple[str, int, int], Block] = {}
        self.methods = [MethodSteps(method, self.state, count_outputs) for method in program.methods]
        if len(self.methods) == 1:  # Or a later method would overwrite the outputs of an earlier one.
            self.methods[0].use_the_scratch()
        self.pool_bytes = 0
        for block in self.state.values():
            block.offset, self.pool_bytes = self.pool_bytes, self.pool_bytes + _aligned(block.size)
        for method in self.methods:
            self.pool_bytes = method.place_from(self.pool_bytes)


def pool_bytes(program: Program, count_outputs: CountOutputs = _of_compiled_code) -> int | None:
    """None for a program that needs the runtime."""
    try:
        return Plan(program, count_outputs).pool_bytes
    except NeedsRuntimeError:
        return None


class MethodSteps:
    def __init__(self, method: Method, state: dict[tuple[str, int, int], Block], count_outputs: CountOutputs) -> None:
        self._method, self._state, self._count_outputs = method, state, count_outputs
        self.steps: list[Loop | NpuCall] = []
        self._blocks: dict[int, Block] = {}
        self._at_address: dict[tuple[str, int, int] | None, Block] = {}
        for number, index in enumerate(map(method.inner, method.inputs)):
            if isinstance(described := method.values[index], schema.Tensor):
                self._bind(index, Block(byte_size(described), "input", offset=number))
        for call in method.instructions:
            self._add(call)
        outputs = [self._value(method.inner(index)) for index in method.user_outputs(method.outputs)]
        if not all(isinstance(output, View) for output in outputs):
            raise NeedsRuntimeError("one of its outputs is no tensor")
        self.outputs: list[Block] = [output.block for output in outputs]

    def use_the_scratch(self) -> None:
        calls, lives = [(at, one) for at, one in enumerate(self.steps) if isinstance(one, NpuCall)], self._lives()
        (at, first), (_, last) = calls[0], calls[-1]
        only_for_it = (block for block in first.inputs if lives[block][1] == at and first.inputs.count(block) == 1)
        for block in (*only_for_it, *last.outputs):
            block.home = "scratch" if block.home == "pool" else block.home

    def place_from(self, start: int) -> int:
        """Gives each block the lowest offset that is free for its life, the largest first. Returns the end."""
        lives, placed = self._lives(), list[Block]()
        for block in sorted((block for block in lives if block.home == "pool"), key=lambda block: -block.size):
            (born, dead), block.offset = lives[block], start
            rivals = (other for other in placed if lives[other][0] <= dead and born <= lives[other][1])
            for other in sorted(rivals, key=lambda other: other.offset):
                if other.offset < block.offset + block.size:
                    block.offset = max(block.offset, other.offset + _aligned(other.size))
            placed.append(block)
        return max((block.offset + _aligned(block.size) for block in placed), default=start)

    def _lives(self) -> dict[Block, tuple[int, int]]:
        """The first and the last step that uses each block."""
        used = [
            [*step.inputs, *step.outputs] if isinstance(step, NpuCall) else [view.block for view in step.views]
            for step in self.steps
        ]
        lives: dict[Block, tuple[int, int]] = {}
        for at, blocks in enumerate([*used, self.outputs]):
            lives |= {block: (lives.get(block, (at,))[0], at) for block in blocks}
        return lives

    def _add(self, call: Any) -> None:
        if isinstance(call, schema.DelegateCall):
            number = self._method.first_delegate + call.delegate_index
            count = self._count_outputs(self._method.payloads[call.delegate_index])
            inputs = [self._value(index).block for index in call.args[:-count]]
            self.steps.append(NpuCall(number, inputs, [self._result(index).block for index in call.args[-count:]]))
        elif not isinstance(call, schema.KernelCall):
            raise NeedsRuntimeError("it has a branch or a loop on the CPU")
        elif (kernel := self._method.operators[call.op_index].name) == "executorch_prim::et_view":
            self._blocks[call.args[-1]] = self._value(call.args[0]).block
        else:
            self._add_kernel(kernel, call.args)

    def _add_kernel(self, kernel: str, indices: list[int]) -> None:
        """The result comes last, and also before that unless the kernel works in place."""
        is_in_place = kernel.endswith("_")
        given = [self._value(index) for index in indices[: -1 if is_in_place else -2]]
        out = given[0] if is_in_place else self._result(indices[-2])
        if is_in_place:
            self._blocks[indices[-1]] = out.block
            if out.block.home in ("input", "constant"):
                raise NeedsRuntimeError("it changes one of its inputs")
        try:
            self.steps += loops_of(kernel, [*given, *([] if is_in_place else [out]), out])
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            raise NeedsRuntimeError(f"it calls the kernel {kernel} in an unusual way") from error

    def _result(self, index: int) -> Any:
        described = self._method.values[index]
        if isinstance(described, schema.TensorList):
            return list(map(self._result, described.items))
        if not isinstance(described, schema.Tensor):
            raise NeedsRuntimeError("it computes a number that is no tensor")
        self._bind(index, self._state.get(self._address(described)) or Block(byte_size(described), "pool"))  # type: ignore[arg-type]
        return self._value(index)

    def _value(self, index: int) -> Any:
        match described := self._method.values[index]:
            case schema.Tensor():
                dtype = get_scalar_type(described.scalar_type)
                if dtype not in C_TYPES or described.shape_dynamism != schema.TensorShapeDynamism.STATIC:
                    raise NeedsRuntimeError(f"it has a tensor of the type {dtype}, or of no fixed shape")
                meta = tensor_from(torch.empty(byte_size(described), dtype=torch.uint8, device="meta"), described)
                return View(self._blocks.get(index) or self._first_use(index, described), meta)
            case schema.IntList(items) | schema.TensorList(items) | schema.OptionalTensorList(items):
                return [None if item < 0 else self._value(item) for item in items]
            case schema.Int(value) | schema.Bool(value) | schema.String(value):
                return value
            case schema.Double():
                return float(described.double_val)
        return None

    def _first_use(self, index: int, described: schema.Tensor) -> Block:
        """A tensor that is read before it is written is a constant, state, or a view of the last one at its address."""
        pte, size, stored = self._method.program.pte, byte_size(described), described.data_buffer_idx
        if (address := self._address(described)) is None:
            block = Block(
                size, "constant", bytes(pte.program.constant_buffer[stored].storage[:size]) if stored else b""
            )
        elif address in self._at_address and not stored:
            block = self._at_address[address]
        else:
            block = self._state.setdefault(address, Block(size, "state"))
            block.data = bytes(pte.mutable_data[stored].storage[:size]) if stored and pte.mutable_data else block.data
        if block.size != size or (block.home == "constant" and len(block.data or b"") != size):
            raise NeedsRuntimeError("it reads a tensor that is only a part of another, or that lies outside the .pte")
        self._bind(index, block)
        return block

    def _bind(self, index: int, block: Block) -> None:
        self._blocks[index] = self._at_address[self._address(self._method.values[index])] = block

    def _address(self, described: schema.Tensor) -> tuple[str, int, int] | None:
        if (place := described.allocation_info) is None:
            return None
        return "" if place.memory_id == SHARED_BUFFER else self._method.name, place.memory_id, place.memory_offset


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
