"""Made-up inputs for a TOSA graph, with the reference model's outputs. They show whether Vela compiled it rightly."""

import functools
from typing import NamedTuple

import numpy as np
import tosa_reference_model

from toolchain.engine.workers.parallel import in_fork
from toolchain.tosa.graph import INTEGERS, Block, Tensor
from toolchain.tosa.sites import later_operators
from toolchain.tosa.workarounds.merging import CONVOLUTIONS, WRITE_IN_PARTS

# A wide spread finds values that wrap, a narrow one survives layers that would saturate, and real data lies between.
_SPREADS = (1, 1 / 2, 1 / 8)
_PLACE_OF_THE_ZERO_POINT = {"RESCALE": 3, "AVG_POOL2D": 1, "NEGATE": 1, "MATMUL": 2} | dict.fromkeys(CONVOLUTIONS, 3)
_KEEP_THE_ZERO_POINT = ("RESHAPE", "TRANSPOSE", "SLICE", "REVERSE", "MAX_POOL2D", "CLAMP", *WRITE_IN_PARTS)
# A 32-bit input may be a value, a divisor, a count or an index. The ranges are tried in this order, and the wide one is
# never the last, since as a divisor it makes every quotient zero.
_WIDE_INT32, _NARROW_INT32 = (-(2**24), 2**24), ((1, 7), (1, 3), (0, 1), (0, 0))
# Outputs that hardly vary, as after a minimum and a ReLU, would hide a fault, so they get more probes.
_ENOUGH_DIFFERENT_BYTES, _MOST_ROUNDS = 8, 8


class Probe(NamedTuple):
    inputs: list[bytes]
    outputs: list[bytes]


def make_probes(tosa: bytes, blocks: list[Block]) -> list[Probe]:
    """A graph gets no probes if the reference model refuses it, or all of our inputs."""
    main = blocks[0]
    if any(tensor.dtype not in (*INTEGERS, "BOOL") for tensor in main.inputs):
        return []
    has_loop = any(operator.kind == "WHILE_LOOP" for block in blocks for operator in block.operators)
    has_int32 = any(tensor.dtype == "INT32" for tensor in main.inputs)
    ranges = (_WIDE_INT32, *_NARROW_INT32) if has_int32 and not has_loop else _NARROW_INT32
    chance = np.random.default_rng(0)
    probes: list[Probe] = []
    for int32_range in ranges if has_int32 else ranges[:1]:
        for _ in range(_MOST_ROUNDS):
            draws = [
                [_draw(main, tensor, spread, int32_range, chance) for tensor in main.inputs] for spread in _SPREADS
            ]
            answered = [probe for draw in draws if (probe := in_fork(functools.partial(_answered, tosa, draw)))]
            probes += answered
            if not answered or _vary_enough(probes):
                break
        if answered and int32_range != _WIDE_INT32 and _vary_enough(probes):
            break
    return probes


def _vary_enough(probes: list[Probe]) -> bool:
    return len(set(b"".join(b"".join(probe.outputs) for probe in probes))) >= _ENOUGH_DIFFERENT_BYTES


def _zero_point(block: Block, tensor: Tensor) -> int:
    """Inputs that are not centred on it make a long sum saturate, and then every probe gives the same."""
    for reader in later_operators(block, tensor, _KEEP_THE_ZERO_POINT):
        place = _PLACE_OF_THE_ZERO_POINT.get(reader.kind)
        if place and (found := reader.inputs[place]).data is not None and found.dtype == tensor.dtype == "INT8":
            return int(found.values[0])
    return 0


def _scattered_among(block: Block, tensor: Tensor) -> int | None:
    """If the tensor is a scatter's indices, how many places they choose from."""
    scatters = (reader for reader in block.readers(tensor) if reader.kind == "SCATTER" and reader.inputs[1] is tensor)
    return min((scatter.inputs[0].shape[1] for scatter in scatters), default=None)


def _draw(
    block: Block, tensor: Tensor, spread: float, int32_range: tuple[int, int], chance: np.random.Generator
) -> np.ndarray:
    if tensor.dtype == "BOOL":
        return np.asarray(chance.random(tensor.shape) < 0.5)
    dtype = INTEGERS[tensor.dtype]
    if places := _scattered_among(block, tensor):  # The indices of a row must all differ.
        return np.array([chance.permutation(places)[: tensor.shape[1]] for _ in range(tensor.shape[0])], dtype)
    low, high = int32_range if tensor.dtype == "INT32" else (-np.iinfo(dtype).max, np.iinfo(dtype).max)
    if low < 0:
        centre = _zero_point(block, tensor)
        low, high = (centre + int((bound - centre) * spread) for bound in (low, high))
    return np.asarray(chance.integers(low, high, tensor.shape, dtype, endpoint=True))


def _answered(tosa: bytes, inputs: list[np.ndarray]) -> Probe | None:
    outputs, status = tosa_reference_model.run(tosa, inputs, initialize_variable_tensor_from_numpy=True)
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        return None
    return Probe([array.tobytes() for array in inputs], [array.tobytes() for array in outputs])


def all_agree(probes: list[Probe]) -> bool:
    """Probes that all agree cannot tell a right program from one that ignores its inputs."""
    return all(probe.outputs == probes[0].outputs for probe in probes)
