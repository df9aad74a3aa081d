"""Sees what only Python knows of a model's reads: variables, imports, and whose code it is that uses a path.

Where system calls cannot be observed, it also stands in for that, and notices the readers that it cannot follow.
It patches the interpreter for good, so it belongs only in a child that exits after one action.
"""

import builtins
import functools
import os
import socket
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from toolchain.engine.cache.own_code import PACKAGE
from toolchain.engine.cache.packages import is_installed
from toolchain.engine.observe.accesses import NETWORKS, Accesses, normalized
from toolchain.engine.observe.probes import EVERY_VARIABLE, TODAY, WHOLE_ENVIRONMENT
from toolchain.engine.observe.spies import frames, module_of, package_of, spy, with_absolute
from toolchain.engine.observe.system_paths import PYTHONS_FOLDERS

_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
# After any of these audit events, files may be read where Python does not see it.
_UNSEEN_READERS = ("os.fork", "os.forkpty", "ctypes.dlsym", "sqlite3.connect")
# For each audit event that changes a path: the method of Accesses that notes it, the positions of its paths, and
# those of the descriptors of the folders that they may start from.
_CHANGES = {
    "os.mkdir": ("made_folder", (0,), (2,)),
    "os.symlink": ("made_link", (1,), (2,)),
    "os.link": ("hard_linked_to", (0, 1), (2, 3)),
    "os.rename": ("renamed", (0, 1), (2, 3)),
    "os.remove": ("removed", (0,), (1,)),
    "os.rmdir": ("removed", (0,), (1,)),
    "os.chmod": ("looked_up", (0,), (2,)),
    "os.chown": ("looked_up", (0,), (3,)),
    "os.utime": ("looked_up", (0,), (3,)),
    "os.truncate": ("looked_up", (0,), ()),
}


class PythonHooks:
    def __init__(self, keyed_packages: Sequence[str], ask: Callable[[str], None], accesses: Accesses | None) -> None:
        """`keyed_packages` are the stage's own tools. `accesses` is given if system calls are not observed."""
        self.users_paths: set[str] = set()
        self.users_packages: set[str] = set()
        self.import_listings: Counter[str] = Counter()
        """How often the import system listed each folder. It depends on only those names that it looks for."""
        self.code_reads: Counter[str] = Counter()
        """How often each Python file was opened only to run it, or to quote it in a stack trace."""
        self.idle_claims: Counter[str] = Counter()
        """How often each name was made by a call that ends alike whether it was taken or not."""
        self.has_unseen_reader = False
        self._tools = {PACKAGE, *keyed_packages}
        self._ask = ask
        self._accesses = accesses
        self._inside = threading.local()
        self._is_on = False

    def start(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.chdir": self._on_entering,
            "tempfile.mkdtemp": self._on_idle_claim,
            "ctypes.dlopen": self._on_native_code,
            "import": self._on_extension,
        }
        handlers |= {event: functools.partial(self._on_change, event) for event in _CHANGES}
        handlers |= dict.fromkeys(_STARTS_A_PROGRAM, self._on_program)
        if self._accesses:
            handlers |= dict.fromkeys(_UNSEEN_READERS, self._on_unseen_reader)
            handlers["socket.connect"] = self._on_connection
            self._spy(__import__("_posixsubprocess"), "fork_exec", self._on_unseen_reader)

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                self._guarded(handlers[event], *arguments)

        sys.addaudithook(audit)
        # These raise no audit event.
        for name in ("stat", "lstat", "access", "readlink", "statvfs"):
            self._spy(os, name, self._on_lookup)
        self._spy(type(os.environ), "__getitem__", self._on_variable)
        self._spy(type(os.environ), "__iter__", lambda environ: self._on_variable(environ, EVERY_VARIABLE))
        self._import, builtins.__import__ = builtins.__import__, self._note_and_import  # type: ignore[assignment]
        sys.meta_path.insert(0, self)  # type: ignore[arg-type]
        self._is_on = True

    def stop(self) -> None:
        self._is_on = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Finds nothing, but looks where the module could be, since a file that appears there changes the import."""
        is_ours = package_of(name) in self._tools or package_of(name) in sys.stdlib_module_names
        if self._is_on and not is_ours and self._asked_by_user():
            self._guarded(self._on_package, name)
            for folder in sys.path if path is None else path:
                stem = os.path.join(folder, name.rpartition(".")[2])
                for candidate in () if is_installed(folder) else (stem + ".py", stem + "/__init__.py", stem):
                    os.path.exists(candidate)

    def _spy(self, owner: Any, name: str, notice: Callable[..., None]) -> None:
        spy(owner, name, functools.partial(self._guarded, notice))

    def _guarded(self, handler: Callable[..., None], *arguments: Any) -> None:
        """What a handler itself does is not the model's doing. Other threads go on being observed meanwhile."""
        if self._is_on and not getattr(self._inside, "handler", False):
            self._inside.handler = True
            try:
                handler(*arguments)
            finally:
                self._inside.handler = False

    def _on_open(self, path: Any, mode: str | None, flags: int) -> None:
        if self._accesses:
            with_absolute(functools.partial(self._accesses.opened, flags=flags), path)
        with_absolute(self._note_users_path, path)
        with_absolute(self._count_code_read, path)
        if flags & os.O_EXCL and module_of(next(frames())) == "tempfile":
            self._on_idle_claim(path)

    def _count_code_read(self, spelt: str) -> None:
        if spelt.endswith(".py") and not is_installed(spelt):
            for frame in frames():
                module = package_of(module_of(frame))
                is_import = module == "importlib" and frame.f_code.co_name in ("exec_module", "get_code")
                if is_import or module in ("linecache", PACKAGE):
                    self.code_reads[normalized(spelt)] += 1
                elif module in sys.stdlib_module_names:
                    continue
                break

    def _on_listing(self, path: Any) -> None:
        path = "." if path is None else path
        if not module_of(next(frames())).startswith(("importlib", "_frozen_importlib")):
            self._on_open(path, None, os.O_RDONLY)
        else:
            with_absolute(lambda spelt: self.import_listings.update([normalized(spelt)]), path)

    def _on_lookup(self, path: Any, *_: Any) -> None:
        if self._accesses:
            with_absolute(self._accesses.looked_up, path)
        with_absolute(self._note_users_path, path)

    def _on_entering(self, path: Any) -> None:
        self._on_lookup(path)
        if self._accesses:
            with_absolute(self._accesses.entered, path)

    def _on_change(self, event: str, *arguments: Any) -> None:
        method, positions, folders = _CHANGES[event]
        if any(arguments[position] not in (None, -1) for position in folders):
            return
        paths = [arguments[position] for position in positions]
        if self._accesses:
            with_absolute(getattr(self._accesses, method), *paths)
        for path in paths:
            with_absolute(self._note_users_path, path)
        caller = next(frames())
        if event == "os.mkdir" and package_of(module_of(caller)) in ("os", "pathlib") and caller.f_locals["exist_ok"]:
            self._on_idle_claim(*paths)

    def _on_idle_claim(self, path: Any) -> None:
        with_absolute(lambda spelt: self.idle_claims.update([normalized(spelt)]), path)

    def _on_program(self, *_: Any) -> None:
        """Nothing shows which variables a program reads, so all count for one that the user's own file starts."""
        if self._accesses:
            self._on_unseen_reader()
        if not self._is_called_by_a_package():
            self._ask_every_variable()

    def _ask_every_variable(self) -> None:
        if self._asked_by_user():
            self._ask(WHOLE_ENVIRONMENT)

    def _is_called_by_a_package(self) -> bool:
        callers = (frame for frame in frames() if package_of(module_of(frame)) not in sys.stdlib_module_names)
        return (caller := next(callers, None)) is not None and is_installed(caller.f_code.co_filename)

    def _on_connection(self, connection: Any, address: Any) -> None:
        if connection.family in NETWORKS:
            self._on_unseen_reader()
        elif self._accesses and connection.family == socket.AF_UNIX:
            with_absolute(self._accesses.connected, address)

    def _on_native_code(self, path: Any) -> None:
        """Nothing shows which variables it reads, so all count for a library that is not installed."""
        if self._accesses:
            self._on_unseen_reader()
        is_of_a_tool = path and (is_installed(str(path)) or str(path).startswith(PYTHONS_FOLDERS))
        if not is_of_a_tool and (os.path.dirname(path or "") or not self._is_called_by_a_package()):
            self._ask_every_variable()

    def _on_extension(self, module: str, path: str | None, *_: Any) -> None:
        if path and not is_installed(path) and not path.startswith(PYTHONS_FOLDERS):
            self._on_native_code(path)

    def _note_users_path(self, spelt: str) -> None:
        if not is_installed(spelt) and self._asked_by_user():
            self.users_paths.add(path := normalized(spelt))
            if not os.path.isdir(folder := os.path.dirname(path)):
                self.users_paths.add(folder)

    def _on_variable(self, environ: Any, name: Any) -> None:
        if isinstance(name, str | bytes) and self._asked_by_user():
            self._ask(f"env:{os.fsdecode(name)}")

    def _note_and_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        importer = globals.get("__name__") if isinstance(globals, dict) else None
        if level == 0 and str(importer).partition(".")[0] not in self._tools:
            self._guarded(self._on_import, name, importer, globals)
        return self._import(name, globals, locals, fromlist, level)

    def _on_import(self, name: str, importer: Any, namespace: Any) -> None:
        self._on_package(name)
        # A call of the clock leaves no trace, so a file of the user's that could make one holds for a day.
        is_users = importer and package_of(importer) not in sys.stdlib_module_names
        if name in ("time", "datetime") and is_users and not is_installed(str(namespace.get("__file__"))):
            self._ask(TODAY)

    def _on_package(self, name: str) -> None:
        package = name.partition(".")[0]
        if package.isidentifier() and package != PACKAGE and package not in sys.stdlib_module_names:
            self._ask(f"package:{package}")
            if self._accesses and package not in self._tools and self._asked_by_user():
                self.users_packages.add(package)

    def _on_unseen_reader(self, *_: Any) -> None:
        if self._asked_by_user():
            self.has_unseen_reader = True

    def _asked_by_user(self) -> bool:
        """Whether the user's code is on the stack. A tool that it calls acts for it, unless that is being imported."""
        has_tool = False
        for frame in frames():
            package = package_of(module_of(frame))
            if package in self._tools:
                has_tool = True
                if frame.f_code.co_name == "<module>":
                    return False
            elif package not in sys.stdlib_module_names and package != "__main__":
                return True
        return not has_tool  # A thread of a pool may run nothing but the standard library, for the user.
