"""Executes TOSA delegates on Arm's reference model, the oracle for everything compiled from them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import tosa_reference_model

from toolchain.program.values import in_memory_order
from toolchain.runners.common.interpreter import interpret
from toolchain.runners.common.request import Run, RunRequest
from toolchain.spec.errors import CannotRunError, ProgramFaultError
from toolchain.tosa import tosa_graph


def run(request: RunRequest) -> Run:
    return interpret(request, functools.partial(_run_delegate, functools.cache(_outline)), "tosa-reference")


def _outline(tosa: bytes) -> tuple[list[str], list[tosa_graph.Port]]:
    return [name for name, _ in tosa_graph.operators(tosa) if not name.startswith("CONST")], tosa_graph.input_ports(
        tosa
    )


def _run_delegate(
    outline: Callable[[bytes], Any], number: int, tosa: bytes, arguments: list[torch.Tensor], log: Callable[[str], None]
) -> list[bytes]:
    names, ports = outline(tosa)
    if "CUSTOM" in names:
        raise CannotRunError("unsupported", f"delegate {number} holds a custom shader, which has no TOSA reference")
    for name in names:
        log(name)
    inputs = [_as_input(argument, port) for argument, port in zip(arguments, ports, strict=False)]
    outputs, status = tosa_reference_model.run(tosa, inputs, initialize_variable_tensor_from_numpy=True)
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise ProgramFaultError(f"the TOSA reference model answers {status.name} for delegate {number}")
    return [_as_output(output, place) for output, place in zip(outputs, arguments[len(ports) :], strict=True)]


def _as_input(tensor: torch.Tensor, port: tosa_graph.Port) -> np.ndarray:
    """TOSA 1.0 has no int64, so Arm's passes narrow such tensors in a delegate while the program keeps them wide."""
    narrowed = tensor.int() if tensor.dtype == torch.int64 and port.dtype == "INT32" else tensor
    return _as_array(narrowed).reshape(port.shape)


def _as_output(array: np.ndarray, place: torch.Tensor) -> bytes:
    return (array.astype(np.int64) if place.dtype == torch.int64 and array.dtype == np.int32 else array).tobytes()


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    """NumPy lacks bfloat16 and the 8-bit floats; the reference model takes their bits."""
    tensor = in_memory_order(tensor).clone(memory_format=torch.contiguous_format)
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.uint16)
    elif tensor.is_floating_point() and tensor.itemsize == 1:
        tensor = tensor.view(torch.uint8)
    return tensor.numpy()
