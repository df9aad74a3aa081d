"""What a Python file means, apart from its comments and layout, so that editing those runs no model again.

A cached file names a line by its rank among the lines that hold code. That stays true when comments come and go.
"""

import bisect
from typing import Literal

from msgspec import Struct

View = Literal["code", "model"]
"""`model` also leaves out what a case expects and how it is quantized, which exporting never reads."""


class SourceCode(Struct, frozen=True):
    digest: str
    lines: tuple[int, ...] = ()
    """The numbers of the lines that hold code. It is empty for a file that counts byte for byte."""

    def rank_of(self, line: int) -> int:
        return max(1, bisect.bisect_right(self.lines, line)) if self.lines else line

    def line_at(self, rank: int) -> int:
        return self.lines[min(rank, len(self.lines)) - 1] if self.lines else rank
