"""How much data a case may have. docs/data.md states these limits."""

import itertools
import operator
from pathlib import Path
from typing import Any

from toolchain.spec.errors import DataError
from toolchain.spec.sizes import format_size

MOST_SAMPLES, _MOST_BYTES = 1_000_000, 512 << 30
# Only reading it to the limit shows that a generator has no end, so its limits are lower.
_MOST_GENERATED_SAMPLES, _MOST_GENERATED_BYTES = 100_000, 32 << 30
MOST_FILE_BYTES = 256 << 20
MOST_BYTES_AT_ONCE = 4 << 30
MOST_LINES = 2_000_000
MOST_PIXELS = 64 << 20


class SampleLimit:
    """Counts the samples of one set. All have the size of the example, so a limit on bytes is one on their number."""

    def __init__(self, name: str, sample_bytes: int) -> None:
        self._name, self._sample_bytes = name, max(sample_bytes, 1)
        self._count = 0

    def expect(self, more: int) -> None:
        """Refuses samples that are known to come, before any of them is read."""
        if self._count + more > min(MOST_SAMPLES, _MOST_BYTES // self._sample_bytes):
            raise DataError(
                f"{self._name} has at least {self._amount(self._count + more)}, "
                f"and the limit is {MOST_SAMPLES:,} samples or {format_size(_MOST_BYTES)}; give a part of it"
            )

    def count_one(self) -> None:
        self.expect(1)
        self._count += 1

    def within(self, items: Any) -> Any:
        """Yields the items, each of which the caller turns into samples that it counts."""
        if (length := operator.length_hint(items, -1)) >= 0:
            self.expect(length)
            yield from items
            return
        if isinstance(items, itertools.cycle | itertools.repeat):
            raise DataError(f"{self._name} has no end; cut it with itertools.islice")
        start, most = self._count, min(_MOST_GENERATED_SAMPLES, _MOST_GENERATED_BYTES // self._sample_bytes)
        for number, item in enumerate(items, 1):
            yield item
            if (given := max(number, self._count - start)) > most:
                raise DataError(
                    f"{self._name} has not ended after {self._amount(given)}, and the limit for a generator is "
                    f"{_MOST_GENERATED_SAMPLES:,} samples or {format_size(_MOST_GENERATED_BYTES)}; "
                    "cut it with itertools.islice, or give something with a length, such as a Dataset"
                )

    def _amount(self, samples: int) -> str:
        return f"{samples:,} samples ({format_size(samples * self._sample_bytes)})"


def check_bytes(size: int, most: int, advice: str) -> None:
    if size > most:
        raise DataError(f"it has {format_size(size)}, and the limit is {format_size(most)}; {advice}")


def check_file_size(file: Path) -> None:
    check_bytes(file.stat().st_size, MOST_FILE_BYTES, "split it, or use .npy")
