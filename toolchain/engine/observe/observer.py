"""Records what a user's code depends on while it runs: files, folders, variables and packages.

It patches the interpreter for good, so it belongs only in a child that exits after one action.
"""

import builtins
import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from toolchain.engine.cache.digests import signature
from toolchain.engine.cache.own_code import PACKAGE, PACKAGE_FOLDER
from toolchain.engine.cache.packages import is_installed
from toolchain.engine.observe.probes import EVERY_VARIABLE, Probes

_NOT_DATA = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")
_stat = os.stat


class Observer:
    def __init__(self, probes: Probes, keyed_packages: Sequence[str], own_folders: Sequence[str]) -> None:
        """What `keyed_packages` look up for themselves (their settings, their caches) is not the user's doing."""
        self._probes = probes
        self._root = os.path.join(probes.root, "")
        self._machinery = {PACKAGE, *keyed_packages}
        self._ignored = tuple(os.path.join(folder, "") for folder in (PACKAGE_FOLDER, *own_folders))
        self._observed: dict[str, str] = {}
        self._signatures: dict[str, str | None] = {}
        self._created: set[str] = set()
        self._reached_from_workspace: set[str] = set()
        self._busy = False

    def start(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.mkdir": self._on_mkdir,
            "sqlite3.connect": self._note_path,
            "ctypes.dlopen": self._on_lookup,
            "subprocess.Popen": self._on_subprocess,
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                self._guarded(handlers[event], *arguments)

        sys.addaudithook(audit)
        # These raise no audit event.
        for name in ("stat", "lstat", "access"):
            self._spy(os, name, self._on_lookup)
        self._spy(type(os.environ), "__getitem__", self._on_variable)
        self._spy(type(os.environ), "__iter__", lambda environ: self._on_variable(environ, EVERY_VARIABLE))
        self._spy(builtins, "__import__", self._on_import)
        sys.meta_path.insert(0, self)  # type: ignore[arg-type]

    def finish(self) -> tuple[dict[str, str], bool]:
        """The observations, and whether every file stayed as it was first seen."""
        self._busy = True
        steady = all(_signature(path) == first for path, first in self._signatures.items())
        return dict(sorted(self._observed.items())), steady

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Finds nothing; notes where the module could be, since a file that appears there changes the import."""
        self._guarded(self._on_search, name, path)

    def _spy(self, owner: Any, name: str, notice: Callable[..., None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def spied(*args: Any, **kwargs: Any) -> Any:
            if args and kwargs.get("dir_fd") is None:
                self._guarded(notice, *args)
            return original(*args, **kwargs)

        setattr(owner, name, spied)
        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in abilities:
                abilities.add(spied)

    def _guarded(self, handler: Callable[..., None], *arguments: Any) -> None:
        if not self._busy:
            self._busy = True
            try:
                handler(*arguments)
            finally:
                self._busy = False

    def _on_open(self, path: Any, mode: str | None, flags: int) -> None:
        if (absolute := self._absolute(path)) is None:
            return
        if flags & os.O_TRUNC or (flags & os.O_CREAT and not os.path.exists(absolute)):
            self._created.add(absolute)
        elif flags & os.O_ACCMODE != os.O_WRONLY and not os.path.isdir(absolute):
            self._note_path(absolute)

    def _on_mkdir(self, path: Any, *_: Any) -> None:
        if (absolute := self._absolute(path)) and not os.path.exists(absolute):
            self._ignored += (absolute + "/",)

    def _on_listing(self, path: Any) -> None:
        # The import system lists whole folders, but depends only on the names that `_on_search` notes.
        if not next(_callers()).startswith(("importlib", "_frozen_importlib")):
            self._note_path("." if path is None else path, "folder")

    def _on_lookup(self, path: Any, *_: Any) -> None:
        absolute = self._absolute(path)
        if absolute is None or is_installed(absolute) or self._root.startswith(os.path.join(absolute, "")):
            return
        if absolute.startswith(self._root) or self._asked_by_user() or self._is_users_file(absolute):
            self._note_path(absolute)

    def _is_users_file(self, path: str) -> bool:
        """A library often checks that a file exists and then reads it in native code."""
        return os.path.isfile(path) and not path.startswith(("/usr/", "/etc/", "/bin/", "/lib", sys.base_prefix))

    def _on_subprocess(self, executable: Any, arguments: Any, *_: Any) -> None:
        for argument in arguments if self._asked_by_user() else ():
            if (absolute := self._absolute(argument)) and os.path.isfile(absolute):
                self._note_path(absolute)

    def _on_variable(self, environ: Any, name: Any) -> None:
        if isinstance(name, str | bytes) and self._asked_by_user():
            self._note(f"env:{os.fsdecode(name)}")

    def _on_import(
        self, name: str, namespace: Any = None, _locals: Any = None, _names: Any = (), level: int = 0
    ) -> None:
        importer = namespace.get("__name__") if isinstance(namespace, dict) else None
        if level == 0 and str(importer).partition(".")[0] not in self._machinery:
            self._note_package(name)

    def _on_search(self, name: str, path: Sequence[str] | None) -> None:
        if name.partition(".")[0] in self._machinery or name in sys.stdlib_module_names or not self._asked_by_user():
            return
        self._note_package(name)
        for folder in sys.path if path is None else path:
            stem = os.path.join(folder, name.rpartition(".")[2])
            for candidate in (stem + ".py", stem + "/__init__.py", stem):
                self._note_path(candidate)

    def _note_package(self, name: str) -> None:
        package = name.partition(".")[0]
        if package.isidentifier() and package != PACKAGE and package not in sys.stdlib_module_names:
            self._note(f"package:{package}")

    def _note_path(self, path: Any, kind: str = "file") -> None:
        absolute = self._absolute(path)
        if absolute is None or absolute in self._created:
            return
        if is_installed(absolute) or (absolute + "/").startswith(self._ignored) or _NOT_DATA.match(absolute):
            return
        if absolute not in self._signatures and not os.path.isdir(absolute):
            self._signatures[absolute] = _signature(absolute)
        for subject in self._spellings(absolute):
            self._note(f"{kind}:{subject}")

    def _spellings(self, absolute: str) -> list[str]:
        """How another checkout must look for the path. Where we cannot tell, both ways have to agree."""
        if (absolute + "/").startswith(self._root):
            return [absolute[len(self._root) :]]
        relative = os.path.relpath(absolute, self._root)
        if absolute in self._reached_from_workspace:
            return [relative]
        # A neighbour may have been found through `__file__`, which is unlikely of /usr or of ~/.cache.
        is_neighbour = os.path.commonpath([absolute, self._root]) != "/" and not re.match(r"(\.\./)+\.[^.]", relative)
        return [absolute, relative] if is_neighbour else [absolute]

    def _absolute(self, path: Any) -> str | None:
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        text = os.fsdecode(path)
        if ".." not in text.split("/"):
            return os.path.abspath(text)
        folder, name = os.path.split(text)  # Shortening it as text would be wrong after a link.
        absolute = os.path.abspath(os.path.join(os.path.realpath(folder), name))
        if os.path.join(os.getcwd(), text).startswith(self._root):
            self._reached_from_workspace.add(absolute)
        return absolute

    def _note(self, question: str) -> None:
        if question not in self._observed:
            self._observed[question] = self._probes.answer(question)

    def _asked_by_user(self) -> bool:
        for module in _callers():
            package = module.partition(".")[0]
            if package not in sys.stdlib_module_names:
                return package not in self._machinery
        return False


def _callers() -> Iterator[str]:
    """The modules on the stack, innermost first, without this one."""
    frame = sys._getframe(1)
    while frame := frame.f_back:  # type: ignore[assignment]
        if (module := frame.f_globals.get("__name__")) != __name__:
            yield str(module)


def _signature(path: str) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        return signature(_stat(path))
    return None
