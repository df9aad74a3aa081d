"""Models that are a .tflite or a .pte, and so have no PyTorch graph."""

from typing import Literal

from toolchain.spec.errors import UserError

Kind = Literal["graph", "pte", "tflite", "tflite case"]
"""What a case is made from. A `tflite case` is named by a Python file, which takes torch to read."""
SUFFIXES = (".tflite", ".pte")
_MOST_BYTES = 1 << 30
_MARKS = {".tflite": b"TFL3", ".pte": b"ET"}


def refuse_other_format(data: bytes, name: str, suffix: str) -> None:
    if data.startswith(b"version https://git-lfs"):
        raise UserError(f"{name} is a Git LFS pointer, and not the file; run `git lfs pull`")
    if len(data) > _MOST_BYTES:
        raise UserError(f"{name} is larger than 1 GiB, which is the limit")
    if not data[4:].startswith(_MARKS[suffix]):
        other = next((f", but a {known}" for known, mark in _MARKS.items() if data[4:].startswith(mark)), "")
        raise UserError(f"{name} is not a {suffix} file{other}" if data else f"{name} is empty")
