"""Sees what the tools in a fork server import and read, and which of their modules does it.

Imports are followed through lowerit and the packages that people edit: the watched ones, and any outside
site-packages. Variables and stray files count only where such a package reads them, since torch and the standard
library ask much about the machine that changes no result.
It patches the interpreter for good. An audit hook would see the same, but slows every call of `id`.
"""

import builtins
import contextlib
import fcntl
import functools
import importlib
import importlib.util
import io
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, Literal, NamedTuple

from toolchain.engine.cache.own_code import PACKAGE, PACKAGE_FOLDER
from toolchain.engine.cache.packages import Packages, is_installed, place_in_site_packages
from toolchain.engine.observe.accesses import state_of
from toolchain.engine.observe.probes import WHOLE_ENVIRONMENT, source_question
from toolchain.engine.observe.spies import frames, module_of, package_of, spy, with_absolute
from toolchain.engine.observe.system_paths import OF_THE_SYSTEM, is_data

# These use files and variables to quote source, or to find a module, a program or a temporary folder.
_ASKING_ABOUT_THE_MACHINE = frozenset(
    ("linecache", "inspect", "importlib._bootstrap", "importlib._bootstrap_external", "importlib.metadata")
) | {"tempfile", "shutil", "subprocess", "sysconfig", "platform", "gettext", "ctypes.util"}
# These say where programs and libraries are, and differ between any two machines.
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_PYTHONS_PROGRAMS = os.path.dirname(sys.executable)
NO_FOLDER = "not even its folder is there"
_WRITING = os.O_TRUNC | os.O_EXCL | os.O_WRONLY


class Use(NamedTuple):
    module: str
    kind: Literal["import", "question", "stray", "written", "ran"]
    """A stray file or folder lies outside all packages."""
    subject: str
    """The module that was imported, the question that the use raises, the path that was written, or a function."""
    path: str = ""
    """The file that was read for the question, if any."""
    state: str = ""
    """How a stray path was at first."""


class ToolHooks:
    def __init__(self, packages: Packages, declared: Iterable[str], fixed_variables: Iterable[str]) -> None:
        """`fixed_variables` are those that the server sets for itself, whatever a client has.

        Imports of the `declared` packages are left out, unless they are watched. Each is in the key of the stages that
        call it, while others may import it without a call, as lowering does a compiler.
        """
        self._roots = {f"{path}/": name for name in packages.watched for path in packages.source_paths(name)}
        self._left_out = {*map(package_of, sys.modules), *sys.stdlib_module_names, *declared, "None"}
        self._edited = dict.fromkeys(self._left_out, False) | dict.fromkeys(packages.watched, True)
        self._ignored_variables = {*fixed_variables, *_SEARCH_PATHS}
        self._imports: set[tuple[str, str]] = set()
        self._bystanders: set[str] = set()
        """Modules whose imports are not followed."""
        self._repeated: dict[tuple[str, tuple[str, ...]], ModuleType] = {}
        """What their `from` statements gave."""
        self._watched = packages.watched
        self._inside = threading.local()
        self._is_on = False

    def install(self) -> None:
        self._import, self._import_module = builtins.__import__, importlib.import_module
        builtins.__import__ = self._import_and_note  # type: ignore[assignment]
        importlib.import_module = self._import_module_and_note
        spy(type(os.environ), "__getitem__", self._on_variable)
        spy(type(os.environ), "__iter__", self._on_every_variable)
        for name, kind in (("stat", "file"), ("access", "file"), ("listdir", "folder"), ("scandir", "folder")):
            spy(os, name, functools.partial(self._on_path, kind, False))
        spy(os, "open", self._on_open)
        spy(io, "open", self._on_open)
        builtins.open = io.open

    @contextlib.contextmanager
    def noting(self, stage: str, uses: list[Use], *, ignored: str | None, is_observed: bool) -> Iterator[None]:
        """Fills `uses` at the end. What other code does to a tool is put down to the module `stage`.

        Nothing in the folder `ignored` is noted. Nor are an observed stage's own files, which the observer sees.
        """
        self._stage, self._is_observed = stage, is_observed
        self._ignored = tuple(os.path.join(folder, "") for folder in (PACKAGE_FOLDER, ignored) if folder)
        self._noted: set[tuple[str, ...]] = set()
        self._copying: set[tuple[CodeType, int]] = set()
        # A file, so that what forks note reaches us too.
        with open(os.memfd_create("uses"), "r+b", buffering=0) as self._log:
            fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
            self._is_on = True
            try:
                yield
            finally:
                self._is_on = False
                self._log.seek(0)
                fields, size = os.fsdecode(self._log.read()).split("\0"), len(Use._fields)
                uses += (Use(*fields[at : at + size]) for at in range(0, len(fields) - size, size))  # type: ignore[arg-type]

    def opened_by_programs(self, stage: str, paths: Iterable[str]) -> list[Use]:
        """The uses for those of these files that belong to a watched package.

        Nobody sees which functions another program runs, so the closing dot keeps a folder from being divided.
        """
        places = filter(None, map(self._in_watched_package, paths))
        folders = {(package, os.path.dirname(part).removesuffix("__pycache__")) for package, part in places}
        return [Use(stage, "question", source_question(name, f"{os.path.normpath(part)}/.")) for name, part in folders]

    def note_function(self, key: str) -> None:
        if self._is_on:
            self._note(Use("", "ran", key))

    def _note(self, use: Use) -> None:
        if use[:4] not in self._noted and "\0" not in use.subject:
            self._noted.add(use[:4])
            self._log.write(os.fsencode("\0".join(use) + "\0"))

    def _is_edited(self, module: str) -> bool:
        if (package := package_of(module)) not in self._edited:
            if self._is_observed or package not in sys.modules:
                return False
            names = getattr(sys.modules[package], "__dict__", {})
            paths = [names["__file__"]] if names.get("__file__") else names.get("__path__", ())
            self._edited[package] = any(path.startswith("/") and not is_installed(path) for path in paths)
        return self._edited[package]

    def _is_followed(self, module: str) -> bool:
        return package_of(module) == PACKAGE or self._is_edited(module)

    def _import_and_note(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        importer = globals.get("__name__") if type(globals) is dict else None
        # Nearly all imports are torch's own, and many of those are in its inner loops.
        if importer in self._bystanders and not name.startswith(self._watched):
            if level or type(fromlist) is not tuple:
                return self._import(name, globals, locals, fromlist, level)
            if (module := self._repeated.get((name, fromlist))) is None or sys.modules.get(name) is not module:
                module = self._repeated[name, fromlist] = self._import(name, globals, locals, fromlist, level)
            return module
        try:
            return self._import(name, globals, locals, fromlist, level)
        finally:
            if self._is_on:
                self._on_statement(str(importer), name, fromlist or (), level, globals)

    def _on_statement(self, importer: str, name: str, members: Iterable[str], level: int, names: Any) -> None:
        if not self._is_followed(importer):
            self._bystanders.add(importer)
            if level or not name.startswith(self._watched):
                return
        with contextlib.suppress(ImportError):
            home = importlib.util.resolve_name("." * level + name, names.get("__package__")) if level else name
            self._on_import(importer, home)
            for member in members if self._is_followed(home) else ():
                if f"{home}.{member}" in sys.modules:
                    self._on_import(importer, f"{home}.{member}")

    def _import_module_and_note(self, name: str, package: str | None = None) -> ModuleType:
        try:
            return self._import_module(name, package)
        finally:
            # The engine loads every stage, which makes no stage depend on another.
            if self._is_on and (importer := module_of(next(_callers(), sys._getframe()))) != "__main__":
                with contextlib.suppress(ImportError):
                    self._on_import(importer, importlib.util.resolve_name(name, package))

    def _on_import(self, importer: str, module: str) -> None:
        if not self._is_followed(importer):
            if not self._is_edited(module):
                return
            importer = self._stage
        if not self._is_followed(module):
            package = package_of(module)
            if package not in self._left_out and package.isidentifier() and self._is_new(importer, package):
                self._note(Use(importer, "question", f"package:{package}"))
        elif self._is_new(importer, module):
            self._note(Use(importer, "import", module))
            if self._is_edited(module) and self._is_new(module, ""):
                self._on_edited_module(module)

    def _is_new(self, importer: str, module: str) -> bool:
        is_new = (importer, module) not in self._imports
        self._imports.add((importer, module))
        return is_new

    def _on_edited_module(self, module: str) -> None:
        """A module counts with its whole folder, which keeps records short. One that is missing may become a folder."""
        package, *steps = module.split(".")
        names = getattr(sys.modules.get(module), "__dict__", {"__path__": ()})
        folder = "/".join(steps if "__path__" in names else steps[:-1]) or "."
        self._note(Use(module, "question", source_question(package, folder), names.get("__file__") or ""))
        if steps:
            self._on_import(module, module.rpartition(".")[0])
        elif package in self._watched:
            self._note(Use(module, "question", f"package:{package}"))

    def _on_variable(self, environ: Any, name: Any) -> None:
        if self._is_on and isinstance(name, str | bytes) and (caller := self._edited_caller()):
            is_copying = (caller.f_code, caller.f_lasti) in self._copying
            if not is_copying and os.fsdecode(name) not in self._ignored_variables:
                self._note(Use(module_of(caller), "question", f"env:{os.fsdecode(name)}"))

    def _on_every_variable(self, environ: Any) -> None:
        """A module that starts programs copies the variables for them, and reads its own by name."""
        if self._is_on and (caller := self._edited_caller()):
            self._copying.add((caller.f_code, caller.f_lasti))
            if "subprocess" not in caller.f_globals:
                self._note(Use(module_of(caller), "question", WHOLE_ENVIRONMENT))

    def _edited_caller(self) -> FrameType | None:
        caller = next(_callers(), None)
        return caller if caller and self._is_edited(module_of(caller)) else None

    def _on_open(self, path: Any, how: Any = "r", *_: Any) -> None:
        if not (how & _WRITING if isinstance(how, int) else set("wxa").intersection(how)):
            self._on_path("file", True, path)
        elif self._is_on:
            with_absolute(lambda spelt: self._note(Use("", "written", os.path.abspath(spelt))), path)

    def _on_path(self, kind: str, is_opened: bool, path: Any, *_: Any) -> None:
        if self._is_on and not getattr(self._inside, "handler", False):
            self._inside.handler = True  # What a handler itself looks at is no use by a tool.
            try:
                with_absolute(lambda spelt: self._on_read(kind, os.path.abspath(spelt), is_opened), path)
            finally:
                self._inside.handler = False

    def _on_read(self, kind: str, path: str, is_opened: bool) -> None:
        if f"{path}/".startswith(self._ignored) or "/__pycache__" in path:
            return
        if (caller := next(_callers(), None)) is None:
            return
        is_followed = self._is_followed(module := module_of(caller))
        if place := self._in_watched_package(path):
            if is_followed or is_opened:
                self._note(Use(module if is_followed else self._stage, "question", source_question(*place), path))
        elif is_installed(path):
            if is_followed and is_opened and (place := place_in_site_packages(path)):
                self._note(Use(module, "question", source_question(*place), path))
        elif not self._is_observed and is_data(path) and not path.startswith(_PYTHONS_PROGRAMS):
            # A library may open a file for a tool, as numpy.load does.
            readers = map(module_of, _callers()) if is_opened and not OF_THE_SYSTEM.match(path) else [module]
            if reader := next(filter(self._is_edited, readers), None):
                state = state_of("listing" if kind == "folder" else "read", path)
                has_folder = os.path.isdir(os.path.dirname(path))
                self._note(Use(reader, "stray", f"{kind}:{path}", path, state if has_folder else NO_FOLDER))

    def _in_watched_package(self, path: str) -> tuple[str, str] | None:
        return next(((name, path[len(root) :]) for root, name in self._roots.items() if path.startswith(root)), None)


def _callers() -> Iterator[FrameType]:
    """The stack without the standard library, as far as the module that is being imported."""
    for frame in frames():
        if (module := module_of(frame)) in _ASKING_ABOUT_THE_MACHINE:
            return
        if package_of(module) not in sys.stdlib_module_names:
            yield frame
