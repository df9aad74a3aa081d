"""What a shared cache needs of the place where its files lie, and the simplest such place."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator
from typing import Protocol

from toolchain.engine import files

Chunks = Generator[bytes, None, None]


class UnavailableError(Exception):
    """The shared cache is down, too slow, or will not let us read. The message holds no credential."""


class WriteRefusedError(Exception):
    def __init__(self, message: str, *, for_good: bool) -> None:
        super().__init__(message)
        self.for_good = for_good
        """Otherwise it refused only this file."""


class Transport(Protocol):
    """A path is `ac/KEY` or `cas/DIGEST`."""

    def get(self, path: str) -> Chunks | None: ...

    def size(self, path: str) -> int | None: ...

    def put(self, path: str, chunks: Callable[[], Iterator[bytes]], size: int) -> None: ...


class Folder:
    """Laid out as nginx would keep it, so one can serve the other."""

    def __init__(self, root: str) -> None:
        self._root = root

    def get(self, path: str) -> Chunks | None:
        return None if self.size(path) is None else self._read(path)

    def size(self, path: str) -> int | None:
        with _as_unavailable(), contextlib.suppress(FileNotFoundError):
            return os.stat(f"{self._root}/{path}").st_size
        return None

    def put(self, path: str, chunks: Callable[[], Iterator[bytes]], size: int) -> None:
        try:
            with files.replacing(f"{self._root}/{path}") as file:
                file.writelines(chunks())
        except OSError as error:
            raise WriteRefusedError(str(error.strerror), for_good=True) from None

    def _read(self, path: str) -> Chunks:
        with _as_unavailable():
            yield from files.chunks_of(f"{self._root}/{path}")


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(str(error.strerror)) from None
