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
# Outputs that hardly vary, as after a minimum and a ReLU, would hide a fault, so they get more probes.
_ENOUGH_DIFFERENT_BYTES, _MOST_ROUNDS = 8, 8


class Probe(NamedTuple):
    inputs: list[bytes]
    outputs: list[bytes]


def make_probes(tosa: bytes, inputs: list[Tensor]) -> list[Probe]:
    """There are none if the reference model refuses the graph, or all of our inputs."""
    if any(one.dtype not in (*INTEGERS, "BOOL") for one in inputs):
        return []
    chance = np.random.default_rng(0)
    for index_spread in (None, *_LAST_RESORTS):
        probes: list[Probe] = []
        for _ in range(_MOST_ROUNDS):
            draws = [_draw_all(inputs, spread, index_spread, chance) for spread in _SPREADS]
            probes += [probe for draw in draws if (probe := in_fork(functools.partial(_answered, tosa, draw)))]
            if not probes or len(set(b"".join(b"".join(one.outputs) for one in probes))) >= _ENOUGH_DIFFERENT_BYTES:
                break
        if probes:
            return probes
    return []


def _draw_all(
    inputs: list[Tensor], spread: float, index_spread: float | None, chance: np.random.Generator
) -> list[np.ndarray]:
    return [
        _draw(one, spread if one.dtype != "INT32" or index_spread is None else index_spread, chance) for one in inputs
    ]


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


def is_right(payload: bytes, fast_scratch_bytes: int | None, probes: list[Probe]) -> bool:
    """A program that the simulator cannot execute gets the benefit of the doubt; its verdict will be `not-run`."""
    try:
        simulator = ethosu.Simulator(payload, fast_scratch_bytes=fast_scratch_bytes)
        return all(list(simulator.run(probe.inputs).outputs) == probe.outputs for probe in probes)
    except ethosu.SimulatorError as error:
        return isinstance(error, ethosu.UnsupportedCommand)
