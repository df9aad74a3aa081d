"""The environment that actions see."""

import os

_HIDDEN = "LOWERIT_REMOTE_"


def visible_variables() -> dict[str, str]:
    """Without the shared cache's address and credentials, which could otherwise reach a log or a record, and so it."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_HIDDEN)}
