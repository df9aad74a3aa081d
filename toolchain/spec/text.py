"""The one place where the bytes of a file that a user wrote become text."""

import io
import json

from toolchain.spec.errors import UsageError


def decode_text(data: bytes, shown_as: str, errors: str = "strict") -> str:
    """Takes UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Every kind of line ending becomes \\n."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()
    except UnicodeError:
        raise UsageError(f"{shown_as}: not UTF-8 text; save it as UTF-8") from None
