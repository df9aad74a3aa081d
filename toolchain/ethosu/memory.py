"""Byte-addressed regions that remember, for every byte, whether anything wrote it.

Reading unwritten memory is no fault in itself: Vela rounds copies up, and pads with zero weights. So such a read
only taints what is computed from it, and the fault is raised when a tainted byte is needed. A taint is a number that
stands for the error to raise then; zero is none.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import MemoryFault, SimulatorError

WEIGHTS, SCRATCH, FAST_SCRATCH, PERSISTENT = 0, 1, 2, 5
INTERNAL = 8  # The NPU's own RAM, which no region register can name.
_NAMES = {WEIGHTS: "weights", SCRATCH: "scratch", FAST_SCRATCH: "fast", PERSISTENT: "persistent", INTERNAL: "internal"}

# The state of a byte is one of these, or a taint. Unwritten is zero so that untouched pages cost no memory.
_UNWRITTEN, _WRITTEN, _FIRST_TAINT, _LAST_TAINT = 0, 1, 2, 0xFFFF
BYTE = np.dtype(np.uint8)

Integers = NDArray[np.int64]
Taints = NDArray[np.uint16]


class Tensor(NamedTuple):
    values: NDArray
    taints: Taints | None = None  # of the shape of the values; None when all are sound


def merge_taints(first: Taints | None, second: Taints | None) -> Taints | None:
    if first is None or second is None:
        return second if first is None else first
    return np.maximum(first, second)


def place_name(region: int, address: int) -> str:
    return f"{_NAMES.get(region, f'region{region}')}{address:+#x}"


class Span(NamedTuple):
    """Elements at regular distances in one region. Strides are in bytes."""

    region: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype = BYTE

    @classmethod
    def of_bytes(cls, region: int, address: int, length: int) -> "Span":
        return cls(region, address, (length,), (1,))

    def bounds(self) -> tuple[int, int]:
        """The address of its lowest byte, and the address after its highest."""
        start, end = self.address, self.address + self.dtype.itemsize
        for count, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                start += (count - 1) * stride
            else:
                end += (count - 1) * stride
        return start, end


class Memory:
    def __init__(self, weights: bytes, sizes: dict[int, int]) -> None:
        self._data = {region: np.zeros(size, BYTE) for region, size in sizes.items()}
        self._data[WEIGHTS] = np.frombuffer(weights, BYTE)
        self._states = {region: np.zeros(size, np.uint16) for region, size in sizes.items()}
        self._taints: dict[tuple[type[SimulatorError], str], int] = {}
        self.largest_region = max(map(len, self._data.values()))
        self.accessor = ""  # who is at work, to be named if a taint of theirs is needed later

    def read(self, span: Span) -> Tensor:
        values = self._values(span).copy()
        if span.region == WEIGHTS:
            return Tensor(values)
        states = self._byte_states(span)
        if (states == _WRITTEN).all():
            return Tensor(values)
        taints = np.where(states == _WRITTEN, np.uint16(0), states)
        unwritten = states == _UNWRITTEN
        if unwritten.any():
            first = np.unravel_index(unwritten.argmax(), unwritten.shape)
            place = place_name(span.region, span.address + int(np.dot(first, (*span.strides, 1))))
            taints[unwritten] = self.new_taint(MemoryFault, f"read {place}, which nothing wrote")
        return Tensor(values, taints.max(axis=-1))

    def written_bytes(self, region: int) -> int:
        """How far from its start a region has been written."""
        states = self._states.get(region, np.zeros(0))
        return len(states) - int((states[::-1] != _UNWRITTEN).argmax()) if states.any() else 0

    def read_bytes(self, region: int, address: int, length: int, purpose: str) -> bytes:
        """Reads bytes that must all be sound."""
        tensor = self.read(Span.of_bytes(region, address, length))
        self.require_sound(tensor, purpose)
        return tensor.values.tobytes()

    def write(self, span: Span, tensor: Tensor) -> None:
        """Stores the low bytes of each value."""
        if span.region == WEIGHTS:
            raise MemoryFault(f"writes to {place_name(span.region, span.address)}, which is read-only")
        self._values(span)[...] = tensor.values
        states = _WRITTEN if tensor.taints is None else np.maximum(tensor.taints, _WRITTEN)[..., None]
        self._byte_states(span)[...] = states

    def write_bytes(self, region: int, address: int, data: bytes) -> None:
        self.write(Span.of_bytes(region, address, len(data)), Tensor(np.frombuffer(data, BYTE)))

    def new_taint(self, error: type[SimulatorError], deed: str) -> int:
        reason = (error, f"{self.accessor} {deed}")
        if reason not in self._taints and _FIRST_TAINT + len(self._taints) > _LAST_TAINT:
            return _LAST_TAINT  # Still a fault, though it names an earlier one's command.
        return self._taints.setdefault(reason, _FIRST_TAINT + len(self._taints))

    def require_sound(self, tensor: Tensor, purpose: str) -> None:
        if tensor.taints is not None and tensor.taints.any():
            error, reason = list(self._taints)[int(tensor.taints[tensor.taints > 0].min()) - _FIRST_TAINT]
            raise error(f"{purpose} is undefined: {reason}")

    def check(self, span: Span) -> None:
        if span.region not in self._data:
            raise MemoryFault(f"accesses region {span.region}, which the runtime does not provide")
        start, end = span.bounds()
        size = len(self._data[span.region])
        if 0 not in span.shape and (start < 0 or end > size):
            raise MemoryFault(f"accesses {place_name(span.region, start)} to {end:#x}, in a region of {size:#x} bytes")

    def _values(self, span: Span) -> NDArray:
        self.check(span)
        if 0 in span.shape:
            return np.empty(span.shape, span.dtype)
        return np.ndarray(span.shape, span.dtype, self._data[span.region], span.address, span.strides)

    def _byte_states(self, span: Span) -> Taints:
        """The states of a span, with a last axis for the bytes of each element."""
        shape = (*span.shape, span.dtype.itemsize)
        if 0 in shape:
            return np.empty(shape, np.uint16)
        strides = [2 * stride for stride in (*span.strides, 1)]
        return np.ndarray(shape, np.uint16, self._states[span.region], 2 * span.address, strides)
