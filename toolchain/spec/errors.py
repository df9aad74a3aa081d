"""Errors whose message is complete, so the user sees it without a traceback."""

from collections.abc import Iterable

FAILURE, ERROR, BAD_USAGE, INTERRUPTED = 1, 2, 3, 130
"""The exit statuses."""


class UserError(Exception):
    """Something that the user wrote is wrong. The message names the file and the cause."""


class UsageError(UserError):
    """The command line or the workspace's configuration is wrong, so nothing can be built."""


class NoMatchError(UsageError):
    """A selector selects nothing."""


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the known names nearest to `wrong`."""
    import difflib

    names = sorted(set(known))
    near = difflib.get_close_matches(wrong, names, n=3) or [name for name in names if wrong and wrong in name][:3]
    near.sort(key=lambda name: not name.startswith(wrong[:-1]))
    if near:
        return f" Did you mean {' or '.join(near)}?"
    if not names:
        return ""
    return f" Known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
