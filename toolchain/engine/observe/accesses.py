"""The paths that an action has touched, each with the state that it was first seen in.

Whoever sees the accesses feeds this: the fork server for system calls, or else the hooks in Python.
"""

import contextlib
import os
from typing import Literal

from msgspec import Struct

from toolchain.engine.cache.digests import signature
from toolchain.engine.cache.packages import is_installed
from toolchain.engine.observe.probes import is_data, listing_of

Kind = Literal["read", "lookup", "listing", "link"]


class Access(Struct):
    kind: Kind
    path: str
    state: str
    count: int = 0
    by_subprocess: bool = False


class Accesses(Struct):
    found: dict[str, Access] = {}
    created: set[str] = set()
    """Files that the action wrote from nothing. What it reads back from them is no input."""
    made_folders: list[str] = []
    climbed_from: dict[str, str] = {}
    """For a path that was reached with `..`, how it was spelt."""
    installed: set[str] = set()
    """The files in site-packages that its subprocesses opened."""
    is_complete: bool = True

    def opened(self, spelt: str, flags: int, by_subprocess: bool = False) -> None:
        if (path := self._resolved(spelt, by_subprocess)) is None:
            return
        if flags & os.O_TRUNC or (flags & os.O_CREAT and flags & os.O_EXCL):
            self.created.add(path)
        elif os.path.isdir(path):
            self.entered(path)  # Files may be opened through the descriptor, and their paths then lack the links.
            self._note("lookup" if flags & getattr(os, "O_PATH", 0) else "listing", path, by_subprocess)
        elif flags & os.O_ACCMODE != os.O_WRONLY:
            self._note("read", path, by_subprocess)

    def looked_up(self, spelt: str, by_subprocess: bool = False) -> None:
        if path := self._resolved(spelt, by_subprocess):
            self._note("lookup", path, by_subprocess)
            if os.path.islink(path):
                self._note("link", path, by_subprocess)

    def entered(self, spelt: str) -> None:
        """Notes each link on the way to a folder."""
        parts = spelt.split("/")
        for count in range(2, len(parts) + 1):
            if os.path.islink(link := "/".join(parts[:count])):
                path = os.path.join(os.path.realpath(os.path.dirname(link)), parts[count - 1])
                self._note("link", path, False)
                if os.path.exists(path):  # A circle of links does not exist, so this ends.
                    self.entered(os.path.join(os.path.dirname(path), os.readlink(path)))

    def made_folder(self, spelt: str) -> None:
        if (path := self._resolved(spelt, False)) and not os.path.exists(path):
            self.made_folders.append(path)

    def renamed(self, source: str, destination: str, by_subprocess: bool = False) -> None:
        old, new = self._resolved(source, False), self._resolved(destination, False)
        if new and old in self.created:
            self.created.add(new)
        elif old:
            self._note("read", old, by_subprocess)

    def inputs(self) -> list[Access]:
        """Without what lay in temporary folders, which the action made and removed again."""
        gone = tuple(f"{folder}/" for folder in self.made_folders if not os.path.exists(folder))
        return [access for access in self.found.values() if not f"{access.path}/".startswith(gone)]

    def _resolved(self, spelt: str, by_subprocess: bool) -> str | None:
        """`spelt` is absolute. None is for a path that holds no data of the user's."""
        path = normalized(spelt)
        if is_installed(path):
            if by_subprocess:
                self.installed.add(path)
            return None
        if not is_data(path):
            return None
        if ".." in spelt.split("/"):
            self.entered(spelt.rpartition("/..")[0])
            self.climbed_from[path] = spelt
        return path

    def _note(self, kind: Kind, path: str, by_subprocess: bool) -> None:
        if path not in self.created:
            if (access := self.found.get(f"{kind} {path}")) is None:
                access = self.found[f"{kind} {path}"] = Access(kind, path, state_of(kind, path))
            access.count += 1
            access.by_subprocess |= by_subprocess


def normalized(spelt: str) -> str:
    if ".." not in spelt.split("/"):
        return os.path.abspath(spelt)
    # `..` leads out of the folder that a link points to, so it cannot be shortened as text.
    before, _, after = spelt.rpartition("/..")
    return os.path.abspath(os.path.realpath(before or "/") + "/.." + after)


def state_of(kind: Kind, path: str) -> str:
    """It changes whenever the answer to the access does, and takes no reading of a file."""
    with contextlib.suppress(OSError, ValueError):
        if kind == "link":
            return os.readlink(path)
        if kind == "listing":
            return listing_of(path)
        return "folder" if os.path.isdir(path) else signature(os.stat(path))
    return ""
