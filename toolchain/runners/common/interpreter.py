"""Executes a whole .pte on the host, handing each delegate to a function.

`executorch.runtime` cannot: it has no TOSA or Ethos-U backend. CPU operators run on torch's own kernels here.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from executorch.exir import schema

from toolchain.data.calls import continues, fed
from toolchain.internals.fx import schema_arguments
from toolchain.program import Method, Program
from toolchain.program.values import Values, in_memory_order, load
from toolchain.runners.common.request import DelegateOutputs, Run, RunRequest
from toolchain.spec.errors import CannotRunError, ProgramFaultError

RunDelegate = Callable[[int, bytes, list[torch.Tensor], Callable[[str], None]], list[bytes]]
"""Takes a delegate's number, its payload, its inputs followed by its outputs, and a log. Gives the outputs' bytes."""


def interpret(request: RunRequest, run_delegate: RunDelegate, ran_on: str) -> Run:
    program = Program(request.program)
    run = Run(ran_on if program.payloads else "cpu")

    loaded: list[_Loaded] = []
    outputs: list[Any] = []

    def execute(numbered: tuple[int, list[Any]]) -> tuple[list[Any], DelegateOutputs]:
        nonlocal loaded, outputs
        number, call = numbered
        if not loaded or not continues(call):
            pairs = zip(program.methods, load(program, request.memory_seed), strict=True)
            loaded = [_Loaded(method, values, run_delegate) for method, values in pairs]
        inputs, log = iter(fed(call, outputs)), request.log if number == 0 else lambda line: None
        outputs = [output for method in loaded for output in method.execute(inputs, log)]
        return outputs, [given for method in loaded for given in method.delegate_outputs] if request.inspect else []

    calls = enumerate(request.samples)
    executed = map(execute, request.counting(calls)) if request.has_streams else request.map(execute, calls)
    for found, of_delegates in executed:
        request.keep(run, found)
        if request.inspect:
            request.inspect(of_delegates)
    return run


class _Loaded:
    """A method as it is once it has been loaded. It keeps its state from call to call."""

    def __init__(self, method: Method, values: Values, run_delegate: RunDelegate) -> None:
        self._method = method
        self._payloads = method.payloads
        self._values = values
        self._run_delegate = run_delegate
        self.delegate_outputs: DelegateOutputs = []

    def execute(self, inputs: Iterator[Any], log: Callable[[str], None]) -> list[Any]:
        """Takes as many of the inputs as the method has."""
        values, self._log, self.delegate_outputs = self._values, log, []
        for index, value in zip(self._method.inputs, inputs, strict=False):
            if isinstance(value, torch.Tensor):
                values[index].copy_(value)
        instructions, position = self._method.instructions, 0
        while position < len(instructions):
            instruction = instructions[position]
            position += 1
            match instruction:
                case schema.KernelCall(operator, arguments):
                    self._call_kernel(self._method.operators[operator], arguments)
                case schema.DelegateCall(delegate, arguments):
                    self._call_delegate(delegate, arguments)
                case schema.MoveCall(source, destination):
                    values[destination] = values[source]
                case schema.JumpFalseCall(condition, destination):
                    if not torch.as_tensor(values[condition]).all():
                        position = destination
        outputs = [values[index] for index in self._method.outputs]
        return [value.clone() if torch.is_tensor(value) else value for value in self._method.user_outputs(outputs)]

    def _call_delegate(self, own_number: int, indices: list[int]) -> None:
        delegate = self._method.first_delegate + own_number
        self._log(f"delegate {delegate}")
        arguments = [self._values[index] for index in indices]
        if not all(isinstance(argument, torch.Tensor) for argument in arguments):
            raise CannotRunError("unsupported", f"delegate {delegate} takes an argument that is not a tensor")
        results = self._run_delegate(
            delegate, self._payloads[own_number], arguments, lambda line: self._log(f"  {line}")
        )
        outputs = arguments[len(arguments) - len(results) :]
        for number, (output, data) in enumerate(zip(outputs, results, strict=True)):
            if len(data) != output.nbytes:
                sizes = f"{len(data)} bytes for output {number}, where the program has room for {output.nbytes}"
                raise ProgramFaultError(f"delegate {delegate} gave {sizes}")
            if data:
                ordered = in_memory_order(output)
                ordered.copy_(torch.frombuffer(bytearray(data), dtype=output.dtype).reshape(ordered.shape))
        self.delegate_outputs.append((delegate, [output.clone() for output in outputs]))

    def _call_kernel(self, operator: schema.Operator, indices: list[int]) -> None:
        name = f"{operator.name}.{operator.overload or 'default'}"
        self._log(f"cpu {name}")
        values = self._values
        if operator.name == "executorch_prim::et_view":
            source, shape, result = indices
            values[result] = values[source].reshape(values[shape])
            return
        namespace, _, short_name = operator.name.partition("::")
        if namespace == "cortex_m":  # ExecuTorch defines its quantize and dequantize as these, with equal arguments.
            namespace = "quantized_decomposed"
        try:
            kernel = getattr(getattr(getattr(torch.ops, namespace), short_name), operator.overload or "default")
        except AttributeError:
            raise CannotRunError("unsupported", f"the host has no kernel for the CPU operator {name}") from None
        arguments = schema_arguments(kernel)  # A .pte passes them all by position, and Python takes them by name.
        given = {argument.name: values[index] for argument, index in zip(arguments, indices, strict=False)}
        if operator.name == "cortex_m::dequantize_per_tensor":  # It lacks the `out_dtype` before its `out`.
            given |= {"out": given["out_dtype"], "out_dtype": None}
        outs = {argument.name: given[argument.name] for argument in arguments if argument.is_out}
        if not outs:  # It works in place, as the write-back of a buffer does.
            result = kernel(**given)
            if len(indices) > len(arguments):
                values[indices[-1]] = result
            return
        # Planned tensors share one storage, which torch's kernels would take for an overlap, or resize.
        # And ExecuTorch's own kernels, as torch wraps them, take every tensor for contiguous.
        given = {name: _fresh(value) if name in outs else _contiguous(value) for name, value in given.items()}
        kernel(**given)
        for out_name, out in outs.items():
            for destination, computed in zip(_listed(out), _listed(given[out_name]), strict=True):
                destination.copy_(computed.reshape(destination.shape))


def _listed(value: Any) -> list[torch.Tensor]:
    return value if isinstance(value, list) else [value]


def _fresh(out: Any) -> Any:
    return list(map(_fresh, out)) if isinstance(out, list) else torch.zeros(out.shape, dtype=out.dtype)


def _contiguous(value: Any) -> Any:
    return value.contiguous() if isinstance(value, torch.Tensor) else value
