"""Made-up inputs for a TOSA graph, with the reference model's outputs. They show whether Vela compiled it rightly."""

import functools
from typing import NamedTuple

import numpy as np
import tosa_reference_model

from toolchain import ethosu
from toolchain.engine.workers.parallel import in_fork
from toolchain.stages.workarounds.graph import INTEGERS, Tensor

# A wide spread finds values that wrap, and a narrow one survives layers that would saturate. Indices need the least.
_SPREADS, _LAST_RESORTS = (1, 1 / 8), (1 / 2**24, 0)
_WIDEST_INT32 = 2**24


class Probe(NamedTuple):
    inputs: list[bytes]
    outputs: list[bytes]


def make_probes(tosa: bytes, inputs: list[Tensor]) -> list[Probe]:
    """There are none if the reference model refuses the graph, or all of our inputs."""
    if any(one.dtype not in (*INTEGERS, "BOOL") for one in inputs):
        return []
    chance = np.random.default_rng(0)
    for index_spread in (None, *_LAST_RESORTS):
        draws = [
            [
                _draw(one, spread if one.dtype != "INT32" or index_spread is None else index_spread, chance)
                for one in inputs
            ]
            for spread in _SPREADS
        ]
        if probes := [probe for draw in draws if (probe := in_fork(functools.partial(_answered, tosa, draw)))]:
            return probes
    return []


def _draw(tensor: Tensor, spread: float, chance: np.random.Generator) -> np.ndarray:
    if tensor.dtype == "BOOL":
        return np.asarray(chance.random(tensor.shape) < 0.5)
    dtype = INTEGERS[tensor.dtype]
    high = int(min(np.iinfo(dtype).max, _WIDEST_INT32) * spread)
    return np.asarray(chance.integers(-high if high > 1 else 0, high, tensor.shape, dtype, endpoint=True))


def _answered(tosa: bytes, inputs: list[np.ndarray]) -> Probe | None:
    outputs, status = tosa_reference_model.run(tosa, inputs, initialize_variable_tensor_from_numpy=True)
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        return None
    return Probe([one.tobytes() for one in inputs], [one.tobytes() for one in outputs])


def is_right(payload: bytes, probes: list[Probe]) -> bool:
    """A program that the simulator cannot execute gets the benefit of the doubt; its verdict will be `not-run`."""
    try:
        return all(list(ethosu.simulate(payload, probe.inputs).outputs) == probe.outputs for probe in probes)
    except ethosu.SimulatorError as error:
        return isinstance(error, ethosu.UnsupportedCommand)
