"""Reading, writing and locking files, so that other processes see a file whole or not at all."""

import contextlib
import fcntl
import functools
import os
from collections.abc import Iterator
from typing import BinaryIO

CHUNK_BYTES = 1 << 16


def read(path: str) -> bytes | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:  # Most files are small, and `open` would take most of the time.
            return b"".join(iter(functools.partial(os.read, descriptor, CHUNK_BYTES), b""))
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def chunks_of(path: str) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def is_plain_name(name: str) -> bool:
    """Whether a file of this name stays in its folder, and cannot be taken for a stamp or a lock."""
    return name.isprintable() and "/" not in name and name[:1] not in ("", ".") and len(name.encode()) <= 255


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def create(path: str) -> int:
    """Opens a file for writing. Its folder is nearly always there, so that is not asked first."""
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` if the block ends without an exception."""
    folder = os.path.dirname(path)
    draft = f"{folder}/.draft-{os.urandom(8).hex()}"
    try:
        with open(create(draft), "wb", CHUNK_BYTES) as file:
            yield file
        os.replace(draft, path)
    except BaseException as error:
        remove(draft)
        if isinstance(error, OSError):
            error.filename = path
        raise


def write(path: str, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def rewrite(path: str, data: bytes) -> None:
    """Writes a file that belongs to the user. A link to it stays a link, and the file keeps its permissions."""
    path = os.path.realpath(path)
    with replacing(path) as file:
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(file.fileno(), os.stat(path).st_mode & 0o777)
        file.write(data)


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """Excludes other threads and processes. The kernel releases it if we are killed; the file is left only then."""
    while True:
        with open(create(path), "wb", 0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink == 0:
                continue  # The previous holder removed it, so a newcomer could lock a new file of that name.
            try:
                yield
            finally:
                remove(path)
            return
