"""A compiled program and its methods, as every stage, runner and bundle sees them."""

import json
from typing import Any

from executorch.exir import schema

from toolchain.internals.pte import read_pte, write_pte


class Program:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.pte = read_pte(data)
        (plan,) = self.pte.program.execution_plan
        self.method = Method(self, plan)
        """The method that lowerit builds, which is the only one."""

    def write(self) -> bytes:
        return write_pte(self.pte)


class Method:
    """Values are known by their indices, as in the file."""

    def __init__(self, program: Program, plan: schema.ExecutionPlan) -> None:
        self.program, self._plan = program, plan
        self.name: str = plan.name
        self.inputs: list[int] = plan.inputs
        self.outputs: list[int] = plan.outputs
        self.values: list[Any] = [value.val for value in plan.values]
        self.operators: list[schema.Operator] = plan.operators
        self.delegates: list[schema.BackendDelegate] = plan.delegates
        self.instructions: list[Any] = [instruction.instr_args for instruction in plan.chains[0].instructions]
        self.buffer_sizes: list[int] = plan.non_const_buffer_sizes
        """The planned buffers. The first is reserved, and the runtime skips it."""
        self._stored = [program.pte.program.backend_delegate_data[call.processed.index] for call in plan.delegates]

    @property
    def payloads(self) -> list[bytes]:
        """What each delegate holds."""
        return [bytes(stored.data) for stored in self._stored]

    def set_payloads(self, payloads: list[bytes], compile_specs: list[Any]) -> None:
        for delegate, stored, payload in zip(self.delegates, self._stored, payloads, strict=True):
            stored.data, delegate.compile_specs = payload, compile_specs

    @property
    def changes_buffers(self) -> bool:
        return bool(self.program.pte.mutable_data) or any(kernel.name == "aten::copy_" for kernel in self.operators)

    def user_outputs(self, outputs: list[Any]) -> list[Any]:
        """A method returns the inputs that it changed ahead of the model's own outputs."""

        def leaves(tree: dict[str, Any]) -> int:
            return 1 if tree["type"] is None else sum(map(leaves, tree["children_spec"]))

        return outputs[len(outputs) - leaves(json.loads(self._plan.container_meta_type.encoded_out_str)[1]) :]
