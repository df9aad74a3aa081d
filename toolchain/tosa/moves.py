"""Follows each element through the operators that only move data, by running them on the elements' numbers."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from toolchain.tosa.graph import Block, Operator, Tensor

_MOVES = ("RESHAPE", "TRANSPOSE", "SLICE", "PAD", "CONCAT", "TILE", "REVERSE")
_MOST_ELEMENTS = 1 << 22
FILLED = -1


def is_move(block: Block, operator: Operator) -> bool:
    if operator.kind not in _MOVES or not operator.output.is_narrow or not 0 < operator.output.size <= _MOST_ELEMENTS:
        return False
    moved = moved_by(operator)
    has_fixed_places = all(tensor.data is not None for tensor in operator.inputs[len(moved) :])
    return has_fixed_places and not any(map(block.is_constant, moved))


def moved_by(operator: Operator) -> list[Tensor]:
    return operator.inputs if operator.kind == "CONCAT" else operator.inputs[:1]


class Rows(NamedTuple):
    """A tensor seen as rows, each of which takes the same places from its own row of each source."""

    height: int
    first: np.ndarray
    """The numbers of the first row's elements."""
    steps: dict[Tensor, int]
    """For each source that it reads, the length of a row there."""


class Trace:
    def __init__(self, block: Block, moves: Collection[Operator]) -> None:
        """`moves` are in order."""
        self.starts: dict[Tensor, int] = {}
        """For each source, the number of its first element."""
        self.fills = {int(move.inputs[2].values.flat[0]) for move in moves if move.kind == "PAD"}
        self.numbers: dict[Tensor, np.ndarray] = {}
        for move in moves:
            for source in (tensor for tensor in moved_by(move) if tensor not in self.numbers):
                self.starts[source] = start = sum(known.size for known in self.starts)
                self.numbers[source] = np.arange(start, start + source.size, dtype=np.int32).reshape(source.shape)
            self.numbers[move.output] = _moved(move, [self.numbers[tensor] for tensor in moved_by(move)])

    def is_from(self, source: Tensor, numbers: np.ndarray) -> np.ndarray:
        return (numbers >= self.starts[source]) & (numbers < self.starts[source] + source.size)

    def rows(self, numbers: np.ndarray, count: int) -> Rows | None:
        if numbers.size % count or count < 2:
            return None
        table = numbers.reshape(count, -1)
        first, strides = table[0], table[1] - table[0]
        read = {source: strides[own] for source in self.starts if (own := self.is_from(source, first)).any()}
        steps = {source: int(own[0]) for source, own in read.items()}
        if not steps or strides[first == FILLED].any() or any((own != own[0]).any() for own in read.values()):
            return None
        for source, step in steps.items():
            places = first[self.is_from(source, first)] - self.starts[source]
            if step <= 0 or source.size % (count * step) or (places % (count * step) >= step).any():
                return None
        return Rows(count, first, steps) if np.array_equal(table, first + np.arange(count)[:, None] * strides) else None

    def transposed(self, draft: Block, numbers: np.ndarray) -> Tensor | None:
        """Drafts these elements as one transposition of a whole source, if they are that."""
        source = next((one for one, start in self.starts.items() if start == numbers.flat[0]), None)
        if source is None or source.size != numbers.size:
            return None
        own = numbers.squeeze() - self.starts[source]
        strides = [int(own[tuple(np.eye(own.ndim, dtype=int)[axis])]) for axis in range(own.ndim)]
        order = np.argsort(strides)[::-1]
        sizes, axes = [own.shape[axis] for axis in order], np.argsort(order)
        if not np.array_equal(np.arange(own.size).reshape(sizes).transpose(axes), own):
            return None
        if (axes != np.arange(own.ndim)).any():
            source = draft.transpose(draft.reshape(source, sizes), axes)
        return draft.reshape(source, numbers.shape)


def _moved(move: Operator, arrays: list[np.ndarray]) -> np.ndarray:
    array, places = arrays[0], [tensor.values for tensor in move.inputs[len(arrays) :]]
    match move.kind:
        case "TRANSPOSE":
            return array.transpose(move.fields["Perms"])
        case "SLICE":
            return array[tuple(slice(start, start + size) for start, size in zip(*places, strict=True))]
        case "PAD":
            return np.pad(array, places[0].reshape(-1, 2), constant_values=FILLED)
        case "CONCAT":
            return np.concatenate(arrays, move.fields["Axis"])
        case "TILE":
            return np.tile(array, places[0].tolist())
        case "REVERSE":
            return np.flip(array, move.fields["Axis"])
    return array.reshape(move.output.shape)
