"""Elementwise arithmetic with constants, which the NPU does more slowly than a table or a convolution."""

from collections.abc import Iterator

import numpy as np

from toolchain.tosa.convolutions import Convolution, as_image, rescaled
from toolchain.tosa.forms import Form, drafted, optimization
from toolchain.tosa.graph import Block, Operator, Tensor
from toolchain.tosa.pointwise import LEVELS, Chain

_WEIGHTS = range(127, 63, -1)


@optimization
def arithmetic_as_table(block: Block, operator: Operator) -> Iterator[Form]:
    """Arithmetic of one 8-bit tensor with single values is a table, which often runs inside the layer before it."""
    chain = _uniform(block, operator.output)
    while chain and (earlier := _uniform(block, chain.source)):
        if chain.source in block.outputs or not set(chain.operators).issuperset(block.readers(chain.source)):
            break
        chain = earlier.then(chain)
    if chain is None or [one.kind for one in chain.operators] in (["TABLE"], ["CLAMP"]):
        return
    source, table = chain.source, chain.results()

    def look_up(draft: Block) -> Tensor:
        return draft.add("TABLE", [source, draft.constant(table[:, 0], "INT8")])

    yield drafted(operator.output, (lambda draft: source) if np.array_equal(table, LEVELS) else look_up)


@optimization
def scale_as_convolution(block: Block, operator: Operator) -> Iterator[Form]:
    """A factor or an offset for each channel, as in a layer norm, is a depthwise convolution of one tap."""
    chain = Chain.ending_in(block, operator.output)
    if chain is None or not chain.is_linear or (wanted := chain.results()).shape[1] == 1:
        return
    offsets, at_one = chain.results(np.array([[0.0], [1.0]]))
    if (fitted := _fitted(wanted, at_one - offsets, offsets)) is None:
        return
    weights, biases, multipliers, shifts = fitted

    def convolve(draft: Block) -> Tensor:
        image, kernel = as_image(draft, chain.source), weights.reshape(1, 1, -1, 1)
        size, bias = (image.shape[1], image.shape[2]), draft.constant(biases, "INT32")
        return rescaled(
            draft, Convolution(image, kernel, bias, 0, size, is_depthwise=True).sums(draft), multipliers, shifts
        )

    yield drafted(operator.output, convolve)


def _uniform(block: Block, tensor: Tensor) -> Chain | None:
    chain = Chain.ending_in(block, tensor)
    return chain if chain and chain.results().shape[1] == 1 else None


def _fitted(wanted: np.ndarray, slopes: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
    """For each channel, a weight, a bias, a multiplier and a shift that give all 256 results. Few weights do."""
    found, left = np.zeros((4, len(slopes)), np.int64), np.arange(len(slopes))
    lowest = np.where(wanted == -128, -np.inf, wanted - 0.5)
    highest = np.where(wanted == 127, np.inf, wanted + 0.5)
    for size in _WEIGHTS:
        is_flat = np.ptp(wanted[:, left], axis=0) == 0
        weights = np.where(is_flat, 0, size * np.sign(slopes[left])).astype(np.int64)
        guess = np.where(is_flat, 0.5, np.abs(slopes[left]) / size)
        biases = (
            np.round(np.where(is_flat, wanted[0, left], offsets[left]) / guess).clip(-(2**30), 2**30).astype(np.int64)
        )
        sums = LEVELS * weights + biases
        with np.errstate(divide="ignore", invalid="ignore"):
            bounds = np.sort([lowest[:, left] / sums, highest[:, left] / sums], axis=0)
        least, most = (
            np.fmax.reduce(bounds[0]).clip(guess / 2, 2 * guess),
            np.fmin.reduce(bounds[1]).clip(guess / 2, 2 * guess),
        )
        fractions, exponents = np.frexp((least + most) / 2)
        multipliers, shifts = (fractions * 2**31).astype(np.int64), (31 - exponents).astype(np.int64).clip(2, 62)
        fits = (np.clip((sums * multipliers + (1 << shifts - 1)) >> shifts, -128, 127) == wanted[:, left]).all(axis=0)
        fits &= np.abs(sums).max(axis=0) < 1 << shifts - 1
        found[:, left[fits]] = np.stack([weights, biases, multipliers, shifts])[:, fits]
        if not len(left := left[~fits]):
            return found
    return None
