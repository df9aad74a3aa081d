"""The environment that actions see."""

import os

_HIDDEN = "LOWERIT_REMOTE_"


def visible_variables() -> dict[str, str]:
    """Hides the shared cache's credentials, which a model could otherwise print to a log that is then uploaded."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_HIDDEN)}
