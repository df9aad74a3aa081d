"""Finds the layer of a .tflite at which the compiled program starts to differ from TFLite's reference kernels."""

import bisect
import functools

import numpy as np

from toolchain.checks.distance import Distance
from toolchain.spec.diagnosis import BadLayer
from toolchain.spec.errors import ProgramFaultError
from toolchain.spec.params import Compile
from toolchain.tflite.file import TfliteFile
from toolchain.tflite.reference import Reference, part_of
from toolchain.tflite.running import Running
from toolchain.vela.tflite_compiler import compile_tflite

_REMEDY = "Vela computes it otherwise than TFLite; if that is only rounding, allow it with steps= in the Case"


def first_bad_layer(file: TfliteFile, params: Compile, sample: list[np.ndarray]) -> BadLayer | None:
    @functools.cache
    def difference(last: int) -> str | None:
        """Builds the layers up to this one, with all that later ones read as outputs."""
        head, needed = file.operators[: last + 1], {*file.outputs}
        needed.update(tensor for operator in file.operators[last + 1 :] for tensor in operator.inputs)
        outputs = [tensor for operator in head for tensor in operator.outputs if tensor in needed]
        part = part_of(file, head, file.inputs, outputs)
        try:
            found = Running(compile_tflite(TfliteFile(part), params)[0])(sample)
        except ProgramFaultError as fault:
            return str(fault)
        distances = (Distance.between(*pair, None) for pair in zip(Reference(part)(sample), found, strict=True))
        return next((one.describe(one.outliers()) for one in distances if one.outliers()), None)

    at = bisect.bisect_left(range(len(file.operators)), True, key=lambda last: difference(last) is not None)
    if at == len(file.operators):
        return None
    layer = file.operators[at]
    return BadLayer(layer.name, layer.title, "", f"with the model cut off here, {difference(at)}", _REMEDY)
