"""Executes TOSA delegates on Arm's reference model, the oracle for everything compiled from them."""

import functools
from collections.abc import Callable

import numpy as np
import torch
import tosa_reference_model

from toolchain.program.values import in_memory_order
from toolchain.runners.common.interpreter import interpret
from toolchain.runners.common.request import Run, RunRequest
from toolchain.spec.errors import CannotRunError, ProgramFaultError
from toolchain.tosa.graph import Tensor
from toolchain.tosa.tosa_file import TosaFile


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
        inputs = list(map(_as_input, tensors, ports))
        outputs, status = tosa_reference_model.run(tosa, inputs, initialize_variable_tensor_from_numpy=True)
        if status != tosa_reference_model.GraphStatus.TOSA_VALID:
            raise ProgramFaultError(f"the TOSA reference model answers {status.name} for delegate {number}")
        return [_as_output(output, place) for output, place in zip(outputs, tensors[len(ports) :], strict=True)]

    return interpret(request, run_delegate, "tosa-reference")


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
