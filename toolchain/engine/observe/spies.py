"""Wraps Python's own functions to learn of their calls, and finds the code that made a call."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


def spy(owner: Any, name: str, notice: Callable[..., None]) -> None:
    """From now on, `notice` is given the positional arguments of each call before that is made."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def spied(*args: Any, **kwargs: Any) -> Any:
        if args and kwargs.get("dir_fd") is None:
            notice(*args)
        while True:
            try:
                return original(*args, **kwargs)
            except InterruptedError:  # A signal can interrupt even `stat` while it waits for the supervisor.
                if owner is not os:
                    raise

    # A built-in function does not become a method when a class keeps it, so its stand-in must not either.
    stand_in = spied if isinstance(owner, type) else functools.update_wrapper(functools.partial(spied), original)
    setattr(owner, name, stand_in)
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in abilities:
            abilities.add(stand_in)


def frames() -> Iterator[FrameType]:
    """The stack, innermost first, without the frames of those who observe."""
    frame = sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        if frame.f_globals.get("__package__") != __package__:
            yield frame


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@functools.cache
def package_of(module: str) -> str:
    """The answer is kept, since it is asked of each frame of dynamo's deep stacks."""
    return module.partition(".")[0]


def with_absolute(use: Callable[..., None], *paths: Any) -> None:
    """Calls `use` unless a path is a descriptor."""
    if all(isinstance(path, str | bytes | os.PathLike) for path in paths):
        texts = map(os.fsdecode, paths)
        use(*(text if text.startswith("/") else os.path.join(os.getcwd(), text) for text in texts))
