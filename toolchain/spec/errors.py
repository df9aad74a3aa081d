"""Errors whose message is complete, so the user sees it without a traceback."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

NotRunReason = Literal["missing-tool", "unsupported", "no-reference"]

FAILURE, ERROR, BAD_USAGE, INTERRUPTED = 1, 2, 3, 130
"""The exit statuses."""

TORCHSCRIPT_ADVICE = (
    "Export takes no TorchScript: make the network from its Python class and fill it with `load_state_dict`, "
    "or give a .pt2 from torch.export.save"
)

Mistake = Literal["data", "code"]
"""A crash that is the user's own doing. One in `data` is never excused; one in `code` only if the case names it."""


class UserError(Exception):
    """Something that the user wrote is wrong. The message names the file and the cause."""


class DataError(UserError):
    """A case's data or settings do not fit its model."""

    mistake: Mistake = "data"


class UsageError(UserError):
    """The command line or the workspace's configuration is wrong, so nothing can be built."""


class NoMatchError(UsageError):
    """A selector selects nothing."""


@contextlib.contextmanager
def mistakes_in(kind: Mistake) -> Iterator[None]:
    """Marks whatever the block raises, and leaves its type and message as they are."""
    try:
        yield
    except Exception as error:
        vars(error).setdefault("mistake", kind)
        raise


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


class CannotRunError(Exception):
    """This machine, or this runner, cannot execute the program; nothing is known about the program itself."""

    def __init__(self, reason: NotRunReason, message: str) -> None:
        super().__init__(message)
        self.reason: NotRunReason = reason


class ProgramFaultError(Exception):
    """The program was executed and misbehaved."""


class BrokenImportError(UserError):
    """A tool that the action needs cannot be imported."""


class BadPass(Struct, frozen=True, omit_defaults=True):
    """The pass of a tool that crashed, or after which the values first differ."""

    name: str
    file: str
    """In the cache it starts at the package's name, and in a result it is the whole path."""
    line: int
    """The line that raised, or else that of the class."""
    figures: str | None = None
    earlier_suspects: tuple[str, ...] = ()
    """The passes just before it whose graphs could not be executed, so that they are not cleared."""

    def describe(self) -> str:
        unless = f", unless it is one of {', '.join(self.earlier_suspects)}" if self.earlier_suspects else ""
        return f"{self.name} at {self.file}:{self.line}{unless}: {self.figures}"
