"""Operators that only move data. The NPU copies slowly, and most slowly where the last axis is short."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from toolchain.tosa.convolutions import Convolution, gathered
from toolchain.tosa.forms import Form, drafted, in_order, new_draft, optimization
from toolchain.tosa.graph import Block, Operator, Tensor
from toolchain.tosa.moves import FILLED, Rows, Trace, is_move, moved_by

_LANES, _MOST_TAPS, _MOST_PARTS, _MOST_MOVES = 16, 256, 16, 400


@optimization
def pad_inside_convolution(block: Block, operator: Operator) -> Iterator[Form]:
    """A pad before a convolution copies the image. The convolution's own padding is free."""
    if (convolution := Convolution.of(block, operator)) is None:
        return
    moves, image = list[Operator](), convolution.image
    while (
        (move := block.writer(image)) and move.kind in ("PAD", "RESHAPE", "TRANSPOSE", "SLICE") and is_move(block, move)
    ):
        moves, image = [move, *moves], move.inputs[0]
        if move.kind == "PAD":
            break
    if not moves or moves[0].kind != "PAD" or (trace := Trace(block, moves)).fills != {convolution.zero_point}:
        return
    # Pixels and channels count as one axis, since a view may have made channels of a padded row.
    depth, draft = convolution.image.shape[3], new_draft()
    numbers = trace.numbers[convolution.image].reshape(*convolution.image.shape[:2], -1)
    rows, places = (np.flatnonzero((numbers != FILLED).any(axis=others)) for others in ((0, 2), (0, 1)))
    if not len(rows) or (places[-1] + 1 - places[0]) % depth:
        return
    box, shift = numbers[:, rows[0] : rows[-1] + 1, places[0] : places[-1] + 1], int(-places[0] % depth)
    if shift and (convolution.is_depthwise or convolution.dilation[1] > 1):
        return
    if inside := trace.transposed(draft, box.reshape(*box.shape[:2], -1, depth)):
        before = convolution.before[0] + int(rows[0]), convolution.before[1] + int(places[0] + shift) // depth
        padded = replace(convolution, image=inside, before=before, kernel=_shifted(convolution.kernel, shift))
        if padded.always_meets_data:
            yield Form(draft, {operator.output: padded.sums(draft)})


@optimization
def channels_rearranged_once(block: Block, operator: Operator) -> Iterator[Form]:
    """Transposes, splits and shuffles of channels follow each other. They cancel, or go into the next weights."""
    moves = _connected_moves(block, operator)
    if len([move for move in moves if move.kind != "RESHAPE"]) < 2 or "TRANSPOSE" not in {move.kind for move in moves}:
        return
    trace, form = Trace(block, moves), Form(new_draft(), {})
    for tensor in (move.output for move in moves):
        readers = [reader for reader in block.readers(tensor) if reader not in moves]
        if not readers and tensor not in block.outputs:
            continue
        numbers, draft = trace.numbers[tensor], form.draft
        rows = trace.rows(numbers, tensor.size // (1, *tensor.shape)[-1])
        if rows and all(rows.height * step == source.size for source, step in rows.steps.items()) and not trace.fills:
            form.replaced.update(
                _from_channels(block, draft, tensor, readers, *_side_by_side(draft, trace, rows, tensor))
            )
        elif new := trace.transposed(draft, numbers):
            form.replaced[tensor] = new
    if form.replaced:
        yield form


@optimization
def move_as_convolution(block: Block, operator: Operator) -> Iterator[Form]:
    """A transpose or pad with a short axis is a convolution whose weights are ones and zeros, or a few copies."""
    if operator.kind not in ("TRANSPOSE", "PAD", "TILE") or not is_move(block, operator):
        return
    trace, (source, *_), result = Trace(block, [operator]), operator.inputs, operator.output
    numbers, fill = trace.numbers[result], min(trace.fills, default=0)
    if np.array_equal(numbers.ravel(), np.arange(source.size)):
        return
    for parts in ([numbers], numbers.squeeze() if (1, *numbers.squeeze().shape)[:2][-1] <= _MOST_PARTS // 2 else []):
        every = [_shortest_rows(trace, part) for part in parts]
        for group in (
            _groups(every[0], source)
            if every and all(every) and len({rows.height for rows in every if rows}) == 1
            else ()
        ):
            draft = new_draft()
            made = [_in_groups(draft, source, rows, group, fill) for rows in every if rows]
            yield Form(draft, {result: draft.reshape(draft.concatenate(made, 1), result.shape)})
    if operator.kind == "TRANSPOSE":
        yield from _swap_as_copies(operator)


def _shifted(kernel: np.ndarray, channels: int) -> np.ndarray:
    if not channels:
        return kernel
    rows = np.pad(kernel.reshape(*kernel.shape[:2], -1), [(0, 0), (0, 0), (channels, kernel.shape[3] - channels)])
    return rows.reshape(*kernel.shape[:2], -1, kernel.shape[3])


def _connected_moves(block: Block, operator: Operator) -> list[Operator]:
    """There are none unless the operator is the last of them, so that they are tried once."""
    if not is_move(block, operator) or any(is_move(block, reader) for reader in block.readers(operator.output)):
        return []
    found, pending = {operator}, [operator]
    while pending and len(found) <= _MOST_MOVES:
        move = pending.pop()
        for near in (*block.readers(move.output), *map(block.writer, moved_by(move))):
            if near and near not in found and is_move(block, near):
                found.add(near)
                pending.append(near)
    ordered = [] if pending else in_order(move for move in block.operators if move in found)
    return ordered if ordered[-1:] == [operator] else []


def _side_by_side(draft: Block, trace: Trace, rows: Rows, tensor: Tensor) -> tuple[Tensor, np.ndarray]:
    """The channels that the tensor needs of its sources, and which of those each of its own is."""
    parts, picks = list[Tensor](), np.zeros_like(rows.first)
    for source, step in sorted(rows.steps.items(), key=lambda item: trace.is_from(item[0], rows.first).argmax()):
        own = trace.is_from(source, rows.first)
        places = rows.first[own] - trace.starts[source]
        picks[own] = places - places.min() + sum(part.shape[-1] for part in parts)
        whole = draft.reshape(source, (*tensor.shape[:-1], step))
        parts.append(draft.slice(whole, len(whole.shape) - 1, int(places.min()), int(places.max()) + 1))
    return draft.concatenate(parts, len(tensor.shape) - 1), picks


def _from_channels(
    block: Block, draft: Block, tensor: Tensor, readers: list[Operator], joined: Tensor, picks: np.ndarray
) -> dict[Tensor, Tensor]:
    if np.array_equal(picks, np.arange(joined.shape[-1])):
        return {tensor: joined}
    convolutions = [one for reader in readers if (one := Convolution.of(block, reader)) and not one.is_depthwise]
    if len(convolutions) == len(readers) and tensor not in block.outputs and len(set(picks)) == len(picks):
        replaced = {}
        for reader, convolution in zip(readers, convolutions, strict=True):
            kernel = np.zeros((*convolution.kernel.shape[:3], joined.shape[-1]), np.int8)
            kernel[..., picks] = convolution.kernel
            replaced[reader.output] = replace(convolution, image=joined, kernel=kernel).sums(draft)
        return replaced
    image = draft.reshape(joined, (1, math.prod(joined.shape[:-2]), *joined.shape[-2:]))
    return {
        tensor: draft.reshape(gathered(draft, image, picks, (1, 1), (image.shape[1], image.shape[2])), tensor.shape)
    }


def _shortest_rows(trace: Trace, numbers: np.ndarray) -> Rows | None:
    lengths = (length for length in range(1, _MOST_TAPS + 1) if numbers.size % length == 0)
    flat = numbers.ravel()
    return next(filter(None, (trace.rows(flat, flat.size // length) for length in lengths)), None)


def _groups(rows: Rows | None, source: Tensor) -> list[int]:
    """How many rows to take as one pixel. Few leave the multipliers idle, and many give them more zeros to multiply."""
    assert rows
    fitting = [group for group in range(1, 2 * _LANES + 1) if rows.height % group == 0]
    fitting = [group for group in fitting if group * source.size // rows.height <= _MOST_TAPS]
    narrowest = min(len(rows.first), rows.steps[source])
    return sorted(
        {
            group
            for least in (_LANES // 2, _LANES)
            for group in [one for one in fitting if one * narrowest >= least][:1] or fitting[-1:]
        }
    )


def _in_groups(draft: Block, source: Tensor, rows: Rows, group: int, fill: int) -> Tensor:
    step, width = rows.steps[source], rows.height // group
    planes, places = np.divmod(rows.first, rows.height * step)
    picks = np.where(rows.first == FILLED, FILLED, (planes * group + np.arange(group)[:, None]) * step + places)
    image = draft.reshape(source, (1, source.size // (rows.height * step), width, group * step))
    return gathered(draft, image, picks.ravel(), (image.shape[1], 1), (1, width), fill)


def _swap_as_copies(transpose: Operator) -> Iterator[Form]:
    """For two neighbouring axes before the last, as when attention parts its heads or an image is cut into patches."""
    source, order = transpose.inputs[0], transpose.fields["Perms"].tolist()
    moved = [axis for axis, other in enumerate(order) if axis != other]
    if len(moved) != 2 or moved[1] != moved[0] + 1 or moved[1] == len(order) - 1:
        return
    outer, inner = (source.shape[axis] for axis in moved)
    batch, depth = math.prod(source.shape[: moved[0]]), math.prod(source.shape[moved[1] + 1 :])

    def by_inner(draft: Block) -> Tensor:
        whole = draft.reshape(source, (1, batch, outer, inner * depth))
        return draft.concatenate([draft.slice(whole, 3, at * depth, (at + 1) * depth) for at in range(inner)], 2)

    def by_outer(draft: Block) -> Tensor:
        whole = draft.reshape(source, (1, batch, outer * inner, depth))
        return draft.concatenate([draft.slice(whole, 2, at * inner, (at + 1) * inner) for at in range(outer)], 3)

    if min(inner, outer) <= _MOST_PARTS:
        yield drafted(transpose.output, by_inner if inner <= outer else by_outer)
