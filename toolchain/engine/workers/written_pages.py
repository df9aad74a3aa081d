"""The pages of a fork server that its children write to.

A child copies each such page when it first writes to it, which is a third of a small action. A spare child copies them
while nobody waits. That changes no value in its memory.
"""

import contextlib
import ctypes
import mmap
import os
import re
import select
import socket

from toolchain.engine.workers.huge_pages import private_regions

_MADV_POPULATE_WRITE = 23
# The lowest bit of the last byte of a page's entry says that no other process has the page.
_ENTRY_BYTES, _LOWEST_BIT = 8, bytes(number & 1 for number in range(256))
_CHILDREN_TO_LEARN_FROM = 6


class WrittenPages:
    def __init__(self) -> None:
        self._regions = [(start // mmap.PAGESIZE, size // mmap.PAGESIZE) for start, size, _ in private_regions()]
        # The children share this. Its first byte counts those that have noted their pages; then comes a byte a page.
        self._shared = mmap.mmap(-1, 1 + sum(count for _, count in self._regions))

    def note(self) -> None:
        """Adds the pages that this child has copied."""
        if self._shared[0] < _CHILDREN_TO_LEARN_FROM:
            self._shared[0] += 1
            with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pages:
                entries = (
                    os.pread(pages.fileno(), count * _ENTRY_BYTES, first * _ENTRY_BYTES)
                    for first, count in self._regions
                )
                own = b"".join(entries)[_ENTRY_BYTES - 1 :: _ENTRY_BYTES].translate(_LOWEST_BIT)
                known = self._shared[1:]
                self._shared[1:] = (int.from_bytes(own) | int.from_bytes(known)).to_bytes(len(known))

    def copy(self, until: socket.socket) -> None:
        """Stops once there is something to read. Linux before 5.14 refuses, which does no harm."""
        madvise, at, poll = ctypes.CDLL(None).madvise, 1, select.poll()
        poll.register(until, select.POLLIN)
        for first, count in self._regions:
            for run in re.finditer(b"\1+", self._shared[at : at + count]):
                if poll.poll(0):
                    return
                start, size = (first + run.start()) * mmap.PAGESIZE, len(run.group()) * mmap.PAGESIZE
                madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_POPULATE_WRITE)
            at += count
