"""The paths that an action has touched, each with the state that it was first seen in.

Whoever sees the accesses feeds this: the fork server for system calls, or else the hooks in Python.
"""

import contextlib
import itertools
import os
import re
import socket
import stat
from typing import Literal

from msgspec import Struct

from toolchain.engine.cache.digests import signature, without_change_time
from toolchain.engine.cache.packages import is_installed
from toolchain.engine.observe.probes import listing_of
from toolchain.engine.observe.system_paths import is_data

Kind = Literal["read", "lookup", "listing", "link", "claim"]
"""A claim makes a name that must be new, as `mkdir` does, and so learns whether that was taken."""
NETWORKS = (socket.AF_INET, socket.AF_INET6)
"""Nothing can tell whether an answer that came over one of these still holds."""
# These give nothing, noise, or the machine's own facts.
_WITHOUT_DATA = re.compile(
    r"/dev/(null|zero|full|u?random|tty|ptmx|pts/\d+|std(in|out|err)|fd/\d+|log|dri/.*|nvidia.*|kfd)$"
    r"|/proc/|(/var)?/run/(nscd|systemd|dbus)/|/var/lib/sss/"
)
_MOST_LINKS = 40  # The kernel's own limit for one path.


class Access(Struct):
    kind: Kind
    path: str
    state: str
    count: int = 0
    by_subprocess: bool = False


class Accesses(Struct):
    found: dict[str, Access] = {}
    created: set[str] = set()
    """Files and links that the action made from nothing. What it reads back from such a file is no input."""
    made_folders: set[str] = set()
    has_made_links: bool = False
    behind_own_links: set[str] = set()
    """The paths that it reached through those links."""
    hard_linked: set[str] = set()
    """Files to which it gave another name, which moves their change time."""
    climbed_from: dict[str, str] = {}
    """For a path that was reached with `..`, how it was spelt."""
    installed: set[str] = set()
    """The files in site-packages that its subprocesses opened."""
    is_complete: bool = True

    def opened(self, spelt: str, flags: int, by_subprocess: bool = False) -> None:
        if flags & os.O_CREAT and flags & os.O_EXCL:
            self.made_file(spelt, by_subprocess)
            return
        if flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_PATH and _is_pipe_or_device(spelt):
            self.connected(spelt)
        if (path := self._resolved(spelt, by_subprocess)) is None:
            return
        if os.path.isdir(path):
            self.entered(path)  # Files may be opened through the descriptor, and their paths then lack the links.
            is_listing = not flags & (os.O_PATH | os.O_ACCMODE)
            self._note("listing" if is_listing else "lookup", path, by_subprocess)
            return
        is_new = bool(flags & os.O_CREAT) and self._has_folder(path, by_subprocess) and not os.path.exists(path)
        if not flags & os.O_CREAT and flags & os.O_ACCMODE != os.O_RDONLY:
            self._note("lookup", path, by_subprocess)
        if flags & os.O_TRUNC and (is_new or os.access(path, os.W_OK)):
            self.created.add(path)
        elif flags & os.O_ACCMODE != os.O_WRONLY:
            self._note("read", path, by_subprocess)
            if is_new:
                self.created.add(path)

    def connected(self, spelt: str) -> None:
        """Another program answers at a socket, a pipe or a device, and nothing can tell whether that still holds."""
        path = os.path.abspath(spelt)
        if not self._is_own(path) and not _WITHOUT_DATA.match(path):
            self.is_complete = False

    def looked_up(self, spelt: str, by_subprocess: bool = False) -> None:
        if path := self._resolved(spelt, by_subprocess):
            self._note("lookup", path, by_subprocess)
            if os.path.islink(path):
                self._note("link", path, by_subprocess)

    def entered(self, spelt: str) -> None:
        """Notes each link on the way to a folder."""
        for link in _steps_to(spelt):
            if os.path.islink(link):
                path = os.path.join(os.path.realpath(os.path.dirname(link)), os.path.basename(link))
                self._note("link", path, False)
                if os.path.exists(path):  # A circle of links does not exist, so this ends.
                    self.entered(os.path.join(os.path.dirname(path), os.readlink(path)))

    def made_file(self, spelt: str, by_subprocess: bool = False) -> None:
        if path := self._claimed(spelt, by_subprocess):
            self.created.add(path)

    def made_folder(self, spelt: str, by_subprocess: bool = False) -> None:
        if path := self._claimed(spelt, by_subprocess):
            self.made_folders.add(path)

    def made_link(self, spelt: str, by_subprocess: bool = False) -> None:
        self.has_made_links = True
        self.made_file(spelt, by_subprocess)

    def hard_linked_to(self, source: str, destination: str, by_subprocess: bool = False) -> None:
        if old := self._resolved(source, by_subprocess):
            self._note("read", old, by_subprocess)
            self.hard_linked.add(old)
        if os.path.lexists(source):
            (self.made_link if os.path.islink(source) else self.made_file)(destination, by_subprocess)

    def removed(self, spelt: str, by_subprocess: bool = False) -> None:
        """The call fails if nothing is there, or a folder that is not empty."""
        if (path := self._resolved(spelt, by_subprocess, follows=False)) and not self._is_own(path):
            self._note("listing" if os.path.isdir(path) else "lookup", path, by_subprocess)

    def renamed(self, source: str, destination: str, by_subprocess: bool = False) -> None:
        old, new = (self._resolved(spelt, False, follows=False) for spelt in (source, destination))
        if new:
            self._has_folder(new, by_subprocess)
        if old and new and self._is_own(old) and os.path.lexists(old):
            (self.made_folders if os.path.isdir(old) and not os.path.islink(old) else self.created).add(new)
        elif old:
            self._note("read", old, by_subprocess)
            if os.path.isdir(old) or os.path.islink(old):  # What is read through its new name cannot be traced back.
                self.is_complete = False

    def inputs(self) -> list[Access]:
        """Without what lay in temporary folders, which the action made and removed again."""
        gone = tuple(f"{folder}/" for folder in self.made_folders if not os.path.exists(folder))
        return [
            access
            for access in self.found.values()
            if not (access.path if access.kind == "claim" else f"{access.path}/").startswith(gone)
        ]

    def is_steady(self, access: Access) -> bool:
        """Whether the path is still as the action first saw it."""
        state = state_of(access.kind, access.path)
        if access.path in self.hard_linked:
            return without_change_time(state) == without_change_time(access.state)
        return state == access.state

    def _claimed(self, spelt: str, by_subprocess: bool) -> str | None:
        """The path, if the call that makes it is going to succeed."""
        if (path := self._resolved(spelt, False, follows=False)) is None:
            return None
        if not self._is_own(path):
            self._note("claim", path, by_subprocess)
            if os.path.islink(path):
                self._note("link", path, by_subprocess)
        return path if not os.path.lexists(path) and os.access(os.path.dirname(path), os.W_OK) else None

    def _has_folder(self, path: str, by_subprocess: bool) -> bool:
        """Making a file tells whether its folder is there."""
        if not self._is_own(folder := os.path.dirname(path)):
            self._note("lookup", folder, by_subprocess and not os.path.isdir(folder))
        return os.path.isdir(folder)

    def _is_own(self, path: str) -> bool:
        return path in self.created or not self.made_folders.isdisjoint(_steps_to(path))

    def _past_own_links(self, path: str, follows: bool) -> str:
        """A link that the action made may be gone when it ends, so what counts is the path that the link leads to."""
        for _ in range(_MOST_LINKS):
            steps = _steps_to(path)[: None if follows else -1]
            if (link := next((step for step in steps if self._is_own(step) and os.path.islink(step)), None)) is None:
                break
            path = self._normalized(os.path.join(os.path.dirname(link), os.readlink(link)) + path[len(link) :])
        return path

    def _normalized(self, spelt: str) -> str:
        path = normalized(spelt)
        if ".." in spelt.split("/") and is_data(path) and not is_installed(path):
            self.entered(spelt.rpartition("/..")[0])
            self.climbed_from[path] = spelt
        return path

    def _resolved(self, spelt: str, by_subprocess: bool, *, follows: bool = True) -> str | None:
        """`spelt` is absolute. None is for a path that holds no data of the user's.

        `follows` is false for a call that acts on a link itself.
        """
        path = self._normalized(spelt)
        if self.has_made_links and (target := self._past_own_links(path, follows)) != path:
            self.behind_own_links.add(path := target)
        if is_installed(path):
            if by_subprocess:
                self.installed.add(path)
            return None
        return path if is_data(path) else None

    def _note(self, kind: Kind, path: str, by_subprocess: bool) -> None:
        if path not in self.created:
            if (access := self.found.get(f"{kind} {path}")) is None:
                access = self.found[f"{kind} {path}"] = Access(kind, path, state_of(kind, path))
            access.count += 1
            access.by_subprocess |= by_subprocess


def _is_pipe_or_device(path: str) -> bool:
    try:
        return stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFBLK)
    except (OSError, ValueError):
        return False


def _steps_to(path: str) -> list[str]:
    """For /a/b, they are /a and /a/b."""
    return list(itertools.accumulate(path.split("/"), "{}/{}".format))[1:]


def normalized(spelt: str) -> str:
    if ".." not in spelt.split("/"):
        return os.path.abspath(spelt)
    # `..` leads out of the folder that a link points to, so it cannot be shortened as text.
    before, _, after = spelt.rpartition("/..")
    return os.path.abspath(os.path.realpath(before or "/") + "/.." + after)


def state_of(kind: Kind, path: str) -> str:
    """The state changes whenever the answer to the access does, and takes no reading of a file."""
    with contextlib.suppress(OSError, ValueError):
        if kind == "link":
            return os.readlink(path)
        if kind == "listing":
            return listing_of(path)
        return "folder" if os.path.isdir(path) else signature(os.stat(path))
    return ""
