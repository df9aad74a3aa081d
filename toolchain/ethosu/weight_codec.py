"""Decompresses weight streams: the standard format of every Ethos-U, and the fast format of U85.

Bits are read from the low end of each byte. A weight is written as twice its magnitude, plus one if negative.

A standard stream is a series of slices. A slice gives each weight as an index, which points into a palette or, beyond
it, counts on from an offset. Optionally the length of a run of zeros follows each weight. Indices and lengths are
Golomb-Rice codes: a quotient in unary and a remainder of fixed width. They are packed in chunks, so that hardware can
decode a dozen at a time; a chunk's remainders follow the next chunk's quotients.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .errors import DamagedPayload
from .memory import Integers

_NO_ZERO_RUNS, _END_OF_STREAM = 6, 7  # in place of the width of a run's remainder
_UNCOMPRESSED = 7  # in place of the width of an index's remainder
_CHUNK = 12
_MAX_LEAD = 8  # how far indices may run ahead of zero runs
_FAST_HEADER_BYTES = 32


class _Bits:
    def __init__(self, data: bytes) -> None:
        self.length = 8 * len(data)
        self.position = 0
        self.data = data + bytes(8)
        # The 32 bits that begin at each byte.
        self._words = np.array(np.ndarray(len(data) + 1, "<u4", self.data, 0, (1,)), np.uint32)
        self.words = self._words.data  # the same, for quick access to one at a time

    def take(self, width: int) -> int:
        start = self.skip(width)
        return self.words[start >> 3] >> (start & 7) & ((1 << width) - 1)

    def take_many(self, count: int, width: int) -> Integers:
        return self.at(self.skip(count * width) + width * np.arange(count), width)

    def skip(self, width: int) -> int:
        """Returns where the skipped bits begin."""
        self.position += width
        if self.position > self.length:
            raise DamagedPayload("the weight stream ends inside a slice")
        return self.position - width

    def at(self, positions: Integers, width: int) -> Integers:
        return self._words[positions >> 3] >> (positions & 7) & ((1 << width) - 1)


@dataclass
class _Palette:
    weights: Integers  # by index
    index_width: int  # of an uncompressed index


@dataclass
class _Codes:
    """The pieces of one slice's indices, or of its run lengths, chunk by chunk."""

    count: int
    remainder_width: int
    unary: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    remainder_positions: list[int] = field(default_factory=list)

    def values(self, bits: _Bits, quotients: Integers | int) -> Integers:
        counts = np.array(self.counts)
        chunk_origins = np.array(self.remainder_positions) - (counts.cumsum() - counts) * self.remainder_width
        positions = chunk_origins.repeat(counts) + np.arange(self.count) * self.remainder_width
        return (quotients << self.remainder_width) + bits.at(positions, self.remainder_width)


def decode_standard(data: bytes, count: int) -> NDArray[np.int16]:
    """Decodes a stream that must hold exactly `count` weights."""
    bits = _Bits(data)
    weights = np.zeros(count, np.int16)
    filled = 0
    palette = None
    while bits.position + 3 <= bits.length:
        run_width = bits.take(3)
        if run_width == _END_OF_STREAM:
            bits.skip(-bits.position % 8)
            continue
        length, index_width, truncated, new_palette = bits.take(15) + 1, bits.take(3), bits.take(1), bits.take(1)
        if new_palette:
            palette = _read_palette(bits)
        if palette is None or run_width in (4, 5) or index_width == 6:
            raise DamagedPayload(f"the weight stream has an invalid slice header near byte {bits.position // 8}")
        compressed = index_width != _UNCOMPRESSED
        indices = _Codes(length, index_width if compressed else palette.index_width)
        # A run follows each weight, and with a new palette one comes first as well.
        runs = _Codes(0 if run_width == _NO_ZERO_RUNS else length + new_palette, run_width)
        index_values = _read_slice(bits, indices, runs, compressed, bool(truncated))
        if index_values.max() >= len(palette.weights):
            raise DamagedPayload("the weight stream holds an index of more than 9 bits")
        zeros_before = np.zeros(length + 1, np.int64)  # before each weight, and before the end
        if runs.count:
            zeros_before[-runs.count :] = runs.values(bits, _run_quotients(runs))
        places = filled + zeros_before.cumsum() + np.arange(length + 1)
        filled = int(places[-1])
        if filled > count:
            raise DamagedPayload(f"the weight stream holds more than the {count} weights that the kernel needs")
        weights[places[:-1]] = palette.weights[index_values]
    if filled != count:
        raise DamagedPayload(f"the weight stream holds {filled} weights, but the kernel needs {count}")
    return weights


def _unfold(codes: Integers) -> Integers:
    return np.where(codes & 1, -(codes >> 1), codes >> 1)


def _read_palette(bits: _Bits) -> _Palette:
    offset, size, entry_width = bits.take(5), bits.take(5), bits.take(3) + 2
    size += size > 0
    codes = np.concatenate([bits.take_many(size, entry_width), offset + np.arange(512 - size)])
    return _Palette(_unfold(codes), (size - 1).bit_length() if size else entry_width)


def _run_chunk_width(runs: _Codes) -> int:
    return _CHUNK if runs.remainder_width < 3 else 8


def _read_slice(bits: _Bits, indices: _Codes, runs: _Codes, compressed: bool, truncated: bool) -> Integers:
    """Returns the indices, and leaves the pieces of the run lengths in `runs`.

    A chunk's size depends on its bits, so finding the chunks is serial and takes most of a simulation's time. It does
    no more than note where things are, and has shorter ways for slices without runs.
    """
    if runs.count:
        _find_mixed_chunks(bits, indices, runs, compressed, truncated)
    elif compressed:
        _find_index_chunks(bits, indices, truncated)
    else:
        return bits.take_many(indices.count, indices.remainder_width)
    return indices.values(bits, _index_quotients(indices, truncated) if compressed else 0)


def _find_index_chunks(bits: _Bits, indices: _Codes, truncated: bool) -> None:
    words, position, end = bits.words, bits.position, bits.length
    unary, counts, remainder_positions = indices.unary, indices.counts, indices.remainder_positions
    remaining, remainder_width, owed_bits = indices.count, indices.remainder_width, 0
    while remaining > 0 and position <= end:
        chunk = words[position >> 3] >> (position & 7)
        width = _CHUNK + (chunk & 0xFFF).bit_count()
        chunk &= (1 << width) - 1
        count = _CHUNK if truncated else _CHUNK - (chunk >> _CHUNK).bit_count()
        unary.append(chunk)
        counts.append(count)
        remainder_positions.append(position + width)
        position += width + owed_bits
        owed_bits = count * remainder_width
        remaining -= count
    counts[-1] += min(remaining, 0)
    remainder_positions[:] = [*remainder_positions[1:], position]  # Each was noted a chunk early.
    bits.skip(position + counts[-1] * remainder_width - bits.position)


def _find_mixed_chunks(bits: _Bits, indices: _Codes, runs: _Codes, compressed: bool, truncated: bool) -> None:
    data, position = bits.data, bits.position
    run_chunk = _run_chunk_width(runs)
    index_chunk = 8 if not compressed and indices.remainder_width > 5 else _CHUNK
    indices_seen = runs_seen = 0
    indices_due = runs_due = -1  # how many remainders the previous chunk owes, if it had this kind of code
    while position <= bits.length:
        lead = indices_seen - runs_seen
        has_indices = lead < _MAX_LEAD and indices_seen < indices.count
        has_runs = lead >= 0 and runs_seen < runs.count
        chunk = int.from_bytes(data[position >> 3 : (position >> 3) + 6], "little") >> (position & 7)
        new_indices = new_runs = -1
        at_least_one = 0
        if has_indices and compressed:
            at_least_one = chunk & 0xFFF
            chunk >>= _CHUNK
            position += _CHUNK
        if has_runs:
            unary = chunk & ((1 << run_chunk) - 1)
            chunk >>= run_chunk
            position += run_chunk
            new_runs = min(run_chunk - unary.bit_count(), runs.count - runs_seen)
            runs_seen += run_chunk - unary.bit_count()
            runs.unary.append(unary)
            runs.counts.append(new_runs)
        if has_indices:
            width = at_least_one.bit_count()
            two = chunk & ((1 << width) - 1)
            position += width
            new_indices = min(index_chunk - (0 if truncated else two.bit_count()), indices.count - indices_seen)
            indices_seen += new_indices
            indices.unary.append(two << _CHUNK | at_least_one)
            indices.counts.append(new_indices)
        if indices_due >= 0:
            indices.remainder_positions.append(position)
            position += indices_due * indices.remainder_width
        if runs_due >= 0:
            runs.remainder_positions.append(position)
            position += runs_due * runs.remainder_width
        if not (has_indices or has_runs):
            break
        indices_due, runs_due = new_indices, new_runs
    bits.skip(position - bits.position)


def _index_quotients(indices: _Codes, truncated: bool) -> Integers:
    """A chunk has twelve digits. Each is 0, or 1 plus its bit of a second field. A 2 carries on, unless truncated."""
    unary = np.array(indices.unary, np.int32)[:, None]
    nonzero = unary >> np.arange(_CHUNK, dtype=np.int32) & 1
    second_bits = unary >> (_CHUNK - 1 + nonzero.cumsum(axis=1, dtype=np.int32))
    digits = (nonzero + (nonzero & second_bits)).ravel()
    if truncated:
        return digits[: indices.count].astype(np.int64)
    ends = np.flatnonzero(digits < 2)[: indices.count]
    return 2 * (np.diff(ends, prepend=-1) - 1) + digits[ends]


def _run_quotients(runs: _Codes) -> Integers:
    """Plain unary: so many ones, then a zero."""
    digits = np.array(runs.unary)[:, None] >> np.arange(_run_chunk_width(runs)) & 1
    return np.diff(np.flatnonzero(digits == 0)[: runs.count], prepend=-1) - 1


def decode_fast(data: bytes, count: int) -> NDArray[np.int16]:
    """A header, then codes of one width: the weights themselves plus an offset, or 2-bit or 4-bit palette indices."""
    if len(data) < _FAST_HEADER_BYTES:
        raise DamagedPayload("the fast weight stream ends inside its header")
    header = _Bits(data[:_FAST_HEADER_BYTES])
    raw, small_palette = header.take(1), header.take(1)
    header.skip(102)
    offset = np.uint8(header.take(8)).view(np.int8)
    palette = _unfold(header.take_many(16, 9)).astype(np.int16)
    width = 8 if raw else 2 if small_palette else 4
    body = np.frombuffer(data, np.uint8, offset=_FAST_HEADER_BYTES)
    if len(body) != -(-count * width // 256) * 32:
        raise DamagedPayload(f"the fast weight stream has {len(body)} bytes for {count} weights of {width} bits")
    if raw:
        return body[:count].view(np.int8).astype(np.int16) - offset
    codes = body[:, None] >> np.arange(0, 8, width, dtype=np.uint8) & ((1 << width) - 1)
    return palette[codes.ravel()[:count]]
