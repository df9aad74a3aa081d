"""Executes a compiled .tflite: the NPU's operators on our simulator, the others on TFLite's kernels."""

from collections.abc import Callable, Sequence

import numpy as np

from toolchain import ethosu
from toolchain.spec.errors import CannotRunError, ProgramFaultError
from toolchain.tflite.file import Operator, TfliteFile
from toolchain.tflite.reference import Reference, part_of


class Running:
    def __init__(self, file: TfliteFile, fast_scratch_bytes: int | None = None) -> None:
        self._file, self._fast_scratch_bytes = file, fast_scratch_bytes
        self._simulators: dict[Operator, ethosu.Simulator] = {}
        self._kernels = {
            one: Reference(part_of(file, [one], one.varying_inputs, one.outputs)) for one in file.on_the_cpu
        }

    def __call__(
        self, inputs: Sequence[np.ndarray], log: Callable[[str], None] = lambda line: None
    ) -> list[np.ndarray]:
        values = dict(zip(self._file.inputs, inputs, strict=True))
        for operator in self._file.operators:
            given = [values[tensor] for tensor in operator.varying_inputs]
            if operator in self._kernels:
                log(f"cpu {operator.kind}")
            found = (
                self._kernels[operator](given) if operator in self._kernels else self._on_the_npu(operator, given, log)
            )
            values |= zip(operator.outputs, found, strict=True)
        return [values[tensor] for tensor in self._file.outputs]

    def _on_the_npu(self, operator: Operator, inputs: list[np.ndarray], log: Callable[[str], None]) -> list[np.ndarray]:
        title = f"delegate {self._file.on_the_npu.index(operator)}"
        try:
            if operator not in self._simulators:
                self._simulators[operator] = ethosu.Simulator(
                    operator.payload(), fast_scratch_bytes=self._fast_scratch_bytes
                )
            simulation = self._simulators[operator].run([value.tobytes() for value in inputs])
        except ethosu.UnsupportedCommand as error:
            raise CannotRunError("unsupported", f"the simulator cannot execute {title}: {error}") from None
        except ethosu.SimulatorError as error:
            raise ProgramFaultError(f"{title}: {error}") from None
        log("\n  ".join([title, *simulation.operations]))
        pairs = zip(simulation.outputs, operator.outputs, strict=True)
        return [np.frombuffer(data, tensor.dtype).reshape(tensor.shape) for data, tensor in pairs]
