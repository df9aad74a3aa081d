"""Reads the JSON files that users keep, with errors that name the file."""

from pathlib import Path
from typing import TypeVar

import msgspec

from toolchain.spec.errors import UsageError
from toolchain.spec.text import decode_text

Stored = TypeVar("Stored")


class _Versioned(msgspec.Struct):
    format: int


def load_versioned(path: Path, schema: type[Stored], version: int, what: str) -> Stored:
    try:
        text = decode_text(path.read_bytes(), str(path))
        if (found := msgspec.json.decode(text, type=_Versioned).format) != version:
            raise UsageError(f"{path}: format {found} is unknown; this lowerit reads format {version}")
        return msgspec.json.decode(text, type=schema)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        cause = "it holds the marks of a merge conflict" if "\n<<<<<<<" in f"\n{text}" else str(error).replace("$.", "")
        raise UsageError(f"{path}: not {what}: {cause}") from None
