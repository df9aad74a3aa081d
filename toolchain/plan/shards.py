"""One of n parts of a selection, for CI jobs that know nothing of each other."""

import re

from msgspec import Struct

from toolchain.engine.cache.digests import digest_lines
from toolchain.spec.errors import UsageError


class Shard(Struct, frozen=True):
    index: int
    """From 1."""
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise UsageError(f"--shard {text}: write I/N, such as 2/4, with I from 1 to N")
        return cls(int(found[1]), int(found[2]))

    def holds(self, model: str, case: str) -> bool:
        """The split goes by name alone, so a case's targets stay with its export, and a new case moves no other."""
        return int(digest_lines([model, case])[:12], 16) % self.count == self.index - 1

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
