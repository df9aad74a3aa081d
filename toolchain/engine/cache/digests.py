"""SHA-256 of bytes, files and source trees. A run with nothing to do must not read large files again."""

import contextlib
import hashlib
import os
import time
import zlib
from collections.abc import Callable, Iterable

from toolchain.engine import files

_CHEAPER_TO_READ_THAN_TO_RECALL = 64 * 1024
# A file this fresh could change again without its timestamps moving, on a file system with a coarse clock.
_SETTLING_NS = 2 * 10**9
_SOURCE_SUFFIXES = (".py", ".so", ".fbs", ".yaml", ".glsl", ".b64", ".ini")
_NEVER_READ = ("~", ".md", ".pyi", ".orig", ".rej")
_NOT_SOURCE = frozenset(("__pycache__", "test", "tests", "third-party"))

Stats = list[tuple[str, os.stat_result]]


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_lines(lines: Iterable[str]) -> str:
    return digest_bytes("\n".join(lines).encode(errors="surrogateescape"))


def digest_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def signature(status: os.stat_result) -> str:
    """Changes with any write. The change time is in it because, unlike the modification time, no tool can keep it."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino} @{status.st_ctime_ns}"


def signature_numbers(status: os.stat_result) -> tuple[int, ...]:
    """The signature before it is spelt out, which takes as long as finding it."""
    return status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns


def numbers_in(text: str) -> tuple[int, ...]:
    """Turns a signature back into its numbers."""
    return tuple(map(int, text.replace("@", "").split()))


def without_change_time(text: str) -> str:
    """Takes the change time off a signature."""
    return text.partition(" @")[0]


def source_files(root: str) -> Stats:
    """The sources under a folder, or the one file; follows links, which editable installs are made of."""
    if not os.path.isdir(root):
        return [(root, os.stat(root))] if os.path.exists(root) else []
    found: Stats = []
    folders = [root]
    while folders:
        for entry in os.scandir(folders.pop()):
            if (name := entry.name).endswith(_SOURCE_SUFFIXES):
                try:
                    found.append((entry.path, entry.stat()))
                except FileNotFoundError:  # An editor's lock file is a dangling link.
                    continue
            elif name not in _NOT_SOURCE and name[0] != "." and entry.is_dir():
                folders.append(entry.path)
    return sorted(found)


def files_at(root: str) -> Stats:
    try:
        entries = [entry for entry in os.scandir(root) if entry.name[0] not in ".#" and entry.is_file()]
        return sorted((entry.path, entry.stat()) for entry in entries if not entry.name.endswith(_NEVER_READ))
    except NotADirectoryError:
        return [(root, os.stat(root))] if os.path.isfile(root) else []
    except FileNotFoundError:
        return []


def _seal(state: bytes, value: bytes) -> bytes:
    """The value can only be damaged, for which a checksum is enough and much quicker."""
    return f"{digest_bytes(state)} {zlib.crc32(value)}".encode()


class Memo:
    """Remembers values derived from files for as long as those files are untouched."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def recall(self, name: str, stats: Stats, compute: Callable[[], bytes]) -> bytes:
        state = digest_lines([f"{path} {signature(status)}" for path, status in stats]).encode()
        if (value := self.read(name, state)) is not None:
            return value
        settled = all(status.st_ctime_ns < time.time_ns() - _SETTLING_NS for _, status in stats)
        value = compute()
        if settled:
            self.write(name, value, state)
        return value

    def read(self, name: str, state: bytes = b"") -> bytes | None:
        """What was written with this name and state, if that is still whole."""
        seal, _, value = (files.read(f"{self._folder}/{digest_lines([name])}") or b"").partition(b"\n")
        return value if seal == _seal(state, value) else None

    def write(self, name: str, value: bytes, state: bytes = b"") -> None:
        with contextlib.suppress(OSError):  # Only speed depends on it.
            files.write(f"{self._folder}/{digest_lines([name])}", _seal(state, value) + b"\n" + value)

    def file(self, path: str, status: os.stat_result) -> str:
        if status.st_size < _CHEAPER_TO_READ_THAN_TO_RECALL:
            return digest_file(path)
        return self.recall(f"file {path}", [(path, status)], lambda: digest_file(path).encode()).decode()

    def tree(self, root: str) -> str:
        return self._files("tree", root, source_files(root))

    def shallow(self, root: str) -> str | None:
        """For one file, or those that lie directly in a folder. None if there are none."""
        stats = files_at(root)
        return self._files("shallow", root, stats) if stats else None

    def _files(self, kind: str, root: str, stats: Stats) -> str:
        def compute() -> bytes:
            return digest_lines(f"{path[len(root) :]} {self.file(path, status)}" for path, status in stats).encode()

        return self.recall(f"{kind} {root}", stats, compute).decode()
