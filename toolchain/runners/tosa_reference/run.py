"""Executes TOSA delegates on Arm's reference model, the oracle for everything compiled from them."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import tosa_reference_model

from toolchain.program.values import in_memory_order
from toolchain.runners.common.interpreter import interpret
from toolchain.runners.common.request import Run, RunRequest
from toolchain.spec.errors import CannotRunError, ProgramFaultError
from toolchain.tosa.graph import Tensor
from toolchain.tosa.parts import Parts
from toolchain.tosa.tosa_file import TosaFile

Inside = list[tuple[int, dict[str, np.ndarray]]]
"""For each call of a delegate, its number and its tensors by name."""


class DelegateCall(NamedTuple):
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]


def run(request: RunRequest) -> Run:
    read = functools.cache(TosaFile)

    def run_delegate(number: int, tosa: bytes, tensors: list[torch.Tensor], log: Callable[[str], None]) -> list[bytes]:
        blocks = read(tosa).blocks
        kinds = [operator.kind for block in blocks for operator in block.operators]
        if "CUSTOM" in kinds:
            raise CannotRunError("unsupported", f"delegate {number} holds a custom shader, which has no TOSA reference")
        for kind in kinds:
            if not kind.startswith("CONST"):
                log(kind)
        ports = blocks[0].inputs
        outputs = _outputs_of(tosa, list(map(_as_input, tensors, ports)), number)
        return [_as_output(output, place) for output, place in zip(outputs, tensors[len(ports) :], strict=True)]

    return interpret(request, run_delegate, "tosa-reference")


def values_inside(program: bytes, calls: Iterable[list[Any]]) -> Inside:
    """Runs the calls in order, and gives what the delegates took and computed in the last."""
    inside: Inside = []
    parts_of = functools.cache(Parts)

    def run_delegate(number: int, tosa: bytes, tensors: list[torch.Tensor], log: Callable[[str], None]) -> list[bytes]:
        parts = parts_of(tosa)
        inputs = list(map(_as_input, tensors, parts.inputs))
        shown = _outputs_of(parts.showing_every_end(), inputs, number)
        named = zip((*parts.inputs, *parts.shown), (*inputs, *shown), strict=True)
        inside.append((number, {tensor.name: array.reshape(tensor.shape) for tensor, array in named}))
        return list(map(_as_output, shown, tensors[len(inputs) :]))

    def afresh() -> Iterator[list[Any]]:
        for call in calls:
            inside.clear()
            yield call

    interpret(RunRequest(program, afresh(), lambda line: None, math.inf), run_delegate, "")
    return inside


def delegate_calls(program: bytes, calls: Iterable[list[Any]]) -> dict[bytes, DelegateCall]:
    """Runs the calls in order, and gives the first call of each delegate, by its TOSA."""
    found: dict[bytes, DelegateCall] = {}

    def run_delegate(number: int, tosa: bytes, tensors: list[torch.Tensor], log: Callable[[str], None]) -> list[bytes]:
        outputs = outputs_for(tosa, tensors, number)
        inputs = [tensor.clone() for tensor in tensors[: len(tensors) - len(outputs)]]
        found.setdefault(tosa, DelegateCall(inputs, list(map(torch.from_numpy, outputs))))
        return list(map(_as_output, outputs, tensors[len(inputs) :]))

    interpret(RunRequest(program, iter(calls), lambda line: None, math.inf), run_delegate, "")
    return found


def outputs_for(tosa: bytes, tensors: list[torch.Tensor], number: int = 0) -> list[np.ndarray]:
    """Takes as many of the tensors as the graph has inputs."""
    return _outputs_of(tosa, list(map(_as_input, tensors, TosaFile(tosa).blocks[0].inputs)), number)


def _outputs_of(tosa: bytes, inputs: list[np.ndarray], number: int) -> list[np.ndarray]:
    outputs, status = tosa_reference_model.run(tosa, inputs, initialize_variable_tensor_from_numpy=True)
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise ProgramFaultError(f"the TOSA reference model answers {status.name} for delegate {number}")
    return list(outputs)


def _as_input(tensor: torch.Tensor, port: Tensor) -> np.ndarray:
    # TOSA 1.0 has no int64, so Arm's passes narrow such tensors in a delegate while the program keeps them wide.
    if tensor.dtype == torch.int64 and port.dtype == "INT32":
        tensor = tensor.int()
    tensor = in_memory_order(tensor).clone(memory_format=torch.contiguous_format)
    # NumPy lacks bfloat16 and the 8-bit floats; the reference model takes their bits.
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.uint16)
    elif tensor.is_floating_point() and tensor.itemsize == 1:
        tensor = tensor.view(torch.uint8)
    return tensor.numpy().reshape(port.shape)


def _as_output(array: np.ndarray, place: torch.Tensor) -> bytes:
    return (array.astype(np.int64) if place.dtype == torch.int64 and array.dtype == np.int32 else array).tobytes()
