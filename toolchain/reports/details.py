"""What the HTML page shows beyond the results themselves."""

from typing import Any

import msgspec


class Details(msgspec.Struct, frozen=True):
    results: dict[str, dict[str, Any]] = {}
    """By the name of a result."""
    outlines: dict[str, Any] = {}
    """Targets share their case's outline, which is most of the data."""
    tools: dict[str, str] = {}
