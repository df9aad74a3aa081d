"""A compiled program and its methods, as every stage, runner and bundle sees them."""

import dataclasses
import json
from typing import Any

from executorch.exir import schema

from toolchain.internals.pte import read_pte, write_pte
from toolchain.spec.errors import CannotRunError

ORDER_OF_METHODS = "lowerit_order"
"""ExecuTorch sorts a program's methods by name. This constant method names them in the order of a call."""
SHARED_BUFFER = 2
"""In a program with several methods, the planned buffer that holds their common state."""
CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_VIEW_OF = "lowerit: a view of "


class Program:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.pte = read_pte(data)
        plans = {plan.name: plan for plan in self.pte.program.execution_plan}
        order = plans.pop(ORDER_OF_METHODS).values[0].val.string_val.split() if ORDER_OF_METHODS in plans else plans
        self.methods: list[Method] = []
        for name in order:
            self.methods.append(Method(self, plans[name], first_delegate=len(self.payloads)))

    @property
    def method(self) -> "Method":
        """It is for the runners that can call only one."""
        if len(self.methods) > 1:
            raise CannotRunError("unsupported", "only the simulator and the reference model run several methods")
        return self.methods[0]

    @property
    def payloads(self) -> list[bytes]:
        """What each delegate holds. Delegates are numbered through all the methods."""
        return [payload for method in self.methods for payload in method.payloads]

    def set_payloads(self, payloads: list[bytes], compile_specs: list[Any]) -> None:
        for method in self.methods:
            method.set_payloads(payloads[method.first_delegate :][: len(method.delegates)], compile_specs)

    def planned_buffers(self) -> tuple[list[int], list[list[int]]]:
        """The size of each buffer, and for each method the numbers of those that it takes."""
        sizes: dict[tuple[str, int], int] = {}
        keys: list[dict[tuple[str, int], int]] = []
        for method in self.methods:
            own = {
                ("" if at == SHARED_BUFFER else method.name, at): size
                for at, size in enumerate(method.buffer_sizes)
                if at
            }
            sizes, keys = sizes | own, [*keys, own]
        return list(sizes.values()), [list(map(list(sizes).index, own)) for own in keys]

    def write(self) -> bytes:
        return write_pte(self.pte)


class Method:
    """Values are known by their indices, as in the file."""

    def __init__(self, program: Program, plan: schema.ExecutionPlan, first_delegate: int) -> None:
        self.program, self._plan, self.first_delegate = program, plan, first_delegate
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

    def show_images_as_channels_last(self) -> None:
        """Gives each input and output of rank 4, which is [N, H, W, C], the model's own shape in the same memory."""
        for ports in self.inputs, self.outputs:
            for at, index in enumerate(ports):
                if isinstance(image := self.values[index], schema.Tensor) and len(image.sizes) == 4:
                    sizes, note = [image.sizes[axis] for axis in CHANNELS_FIRST], f"{_VIEW_OF}{index}"
                    named = schema.ExtraTensorInfo(fully_qualified_name=note)
                    view = dataclasses.replace(
                        image, sizes=sizes, dim_order=list(CHANNELS_LAST), extra_tensor_info=named
                    )
                    ports[at] = len(self.values)
                    self.values.append(view)
                    self._plan.values.append(schema.EValue(view))

    def inner(self, port: int) -> int:
        """The value under which the instructions know an input or an output."""
        note = getattr(getattr(self.values[port], "extra_tensor_info", None), "fully_qualified_name", None) or ""
        return int(note.removeprefix(_VIEW_OF)) if note.startswith(_VIEW_OF) else port

    @property
    def changes_buffers(self) -> bool:
        return bool(self.program.pte.mutable_data) or any(kernel.name == "aten::copy_" for kernel in self.operators)

    def user_outputs(self, outputs: list[Any]) -> list[Any]:
        """A method returns the inputs that it changed ahead of the model's own outputs."""

        def leaves(tree: dict[str, Any]) -> int:
            return 1 if tree["type"] is None else sum(map(leaves, tree["children_spec"]))

        return outputs[len(outputs) - leaves(json.loads(self._plan.container_meta_type.encoded_out_str)[1]) :]
