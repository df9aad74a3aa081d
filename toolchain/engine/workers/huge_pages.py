"""A fork copies the page tables of some 500 MB, and its exit frees them. Huge pages make both several times faster."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator

_MADV_COLLAPSE = 25
_SMALLEST_BYTES = 4 << 20


@contextlib.contextmanager
def collapsing_meanwhile() -> Iterator[None]:
    """Collapsing the pages takes a second, on another core. Linux before 6.1 refuses, which does no harm."""
    thread = threading.Thread(target=_collapse)
    thread.start()
    try:
        yield
    finally:
        thread.join()


def private_regions() -> Iterator[tuple[int, int, bool]]:
    """The start and size of each piece of memory that a fork copies on writing, and whether it is without a file."""
    with open("/proc/self/maps", "rb") as maps:
        regions = [line.split() for line in maps]
    for addresses, permissions, _, _, _, *name in regions:
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        if permissions == b"rw-p":
            yield start, end - start, name in ([], [b"[heap]"])


def _collapse() -> None:
    madvise = ctypes.CDLL(None).madvise
    for start, size, is_anonymous in private_regions():
        if is_anonymous and size >= _SMALLEST_BYTES:
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_COLLAPSE)
