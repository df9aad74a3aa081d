"""Tables and colour for the closing report. Importing rich would double the time of a run with nothing to do."""

import os
import re
from collections.abc import Sequence
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = {"pass": 32, "ok": 32, "fail": 31, "error": 31, "broken": 31, "not-run": 33, "missing": 33}
_COLOURS |= {"expected-failure": 36, "skipped": 36, "heading": 1, "regression": 31, "improvement": 32}


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def printable(text: str) -> str:
    """Keeps a user's text from moving the cursor or changing colours."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match.group()):02x}", text)


class Printer:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._coloured = is_terminal(stream) and not os.environ.get("NO_COLOR")

    def paint(self, text: str, kind: str) -> str:
        return f"\x1b[{_COLOURS[kind]}m{text}\x1b[0m" if self._coloured and kind in _COLOURS else text

    def line(self, text: str = "") -> None:
        encoding = self._stream.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=self._stream, flush=True)

    def item(self, label: str, text: str) -> None:
        """Only a terminal gets it wrapped, so that a log can be searched."""
        start, text = f"  {label + ':':<8}", printable(text)
        if not is_terminal(self._stream):
            return self.line(start + text)
        import shutil
        import textwrap

        wrapper = textwrap.TextWrapper(shutil.get_terminal_size().columns, start, " " * len(start))
        wrapper.break_long_words = wrapper.break_on_hyphens = False
        self.line(wrapper.fill(text))

    def table(self, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Leaves out the columns that are empty."""
        columns = [number for number in range(len(heading)) if any(row[number] for row in rows)]
        widths = {number: max(len(row[number]) for row in (heading, *rows)) for number in columns}
        numeric = {number for number in columns if all(not row[number] or row[number][0].isdigit() for row in rows)}
        lines = []
        for row in (heading, *rows):
            cells = []
            for number in columns:
                padded = (str.rjust if number in numeric else str.ljust)(printable(row[number]), widths[number])
                kind = heading[number] if heading[number] in _COLOURS else row[number].partition(" ")[0]
                cells.append(self.paint(padded, "heading" if row is heading else kind))
            lines.append("  ".join(cells).rstrip())
        self.line("\n".join(lines))
