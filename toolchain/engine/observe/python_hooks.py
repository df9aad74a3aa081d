"""Sees what only Python knows of a model's reads: variables, imports, and whose code it is that uses a path.

Where system calls cannot be observed, it also stands in for that, and notices the readers that it cannot follow.
It patches the interpreter for good, so it belongs only in a child that exits after one action.
"""

import builtins
import functools
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from toolchain.engine.cache.own_code import PACKAGE
from toolchain.engine.cache.packages import is_installed
from toolchain.engine.observe.accesses import Accesses, normalized
from toolchain.engine.observe.probes import EVERY_VARIABLE

# After any of these audit events, files may be read where Python does not see it.
_UNSEEN_READERS = (
    *("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn"),
    *("ctypes.dlopen", "ctypes.dlsym", "sqlite3.connect"),
)


class PythonHooks:
    def __init__(self, keyed_packages: Sequence[str], ask: Callable[[str], None], accesses: Accesses | None) -> None:
        """`keyed_packages` are the stage's own tools. `accesses` is given if system calls are not observed."""
        self.users_paths: set[str] = set()
        self.users_packages: set[str] = set()
        self.import_listings: Counter[str] = Counter()
        """How often the import system listed each folder. It depends on only those names that it looks for."""
        self.code_reads: Counter[str] = Counter()
        """How often each Python file was opened only to run it, or to quote it in a stack trace."""
        self.unseen_reader: str | None = None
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
        }
        if accesses := self._accesses:
            handlers |= {event: functools.partial(self._on_unseen_reader, event) for event in _UNSEEN_READERS}
            handlers["os.mkdir"] = lambda path, *_: _with_absolute(accesses.made_folder, path)
            handlers["os.chdir"] = lambda path: _with_absolute(accesses.entered, path)
            handlers["os.rename"] = lambda old, new, *_: _with_absolute(accesses.renamed, old, new)
            self._spy(__import__("_posixsubprocess"), "fork_exec", functools.partial(self._on_unseen_reader, "fork"))

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                self._guarded(handlers[event], *arguments)

        sys.addaudithook(audit)
        # These raise no audit event.
        for name in ("stat", "lstat", "access", "readlink"):
            self._spy(os, name, self._on_lookup)
        self._spy(type(os.environ), "__getitem__", self._on_variable)
        self._spy(type(os.environ), "__iter__", lambda environ: self._on_variable(environ, EVERY_VARIABLE))
        self._spy(builtins, "__import__", self._on_import)
        sys.meta_path.insert(0, self)  # type: ignore[arg-type]
        self._is_on = True

    def stop(self) -> None:
        self._is_on = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Finds nothing, but looks where the module could be, since a file that appears there changes the import."""
        if self._is_on and not self._is_ours(name) and self._asked_by_user():
            self._guarded(self._on_package, name)
            for folder in sys.path if path is None else path:
                stem = os.path.join(folder, name.rpartition(".")[2])
                for candidate in () if is_installed(folder) else (stem + ".py", stem + "/__init__.py", stem):
                    os.path.exists(candidate)

    def _spy(self, owner: Any, name: str, notice: Callable[..., None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def spied(*args: Any, **kwargs: Any) -> Any:
            if args and kwargs.get("dir_fd") is None:
                self._guarded(notice, *args)
            while True:
                try:
                    return original(*args, **kwargs)
                except InterruptedError:  # A signal can interrupt even `stat` while it waits for the supervisor.
                    if owner is not os:
                        raise

        setattr(owner, name, spied)
        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in abilities:
                abilities.add(spied)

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
            _with_absolute(functools.partial(self._accesses.opened, flags=flags), path)
        _with_absolute(self._claim, path)
        _with_absolute(self._count_code_read, path)

    def _count_code_read(self, spelt: str) -> None:
        if spelt.endswith(".py") and not is_installed(spelt):
            for frame in _frames():
                module = _package_of(str(frame.f_globals.get("__name__")))
                is_import = module in ("importlib", "__main__") and frame.f_code.co_name == "get_code"
                if is_import or module in ("linecache", PACKAGE):
                    self.code_reads[normalized(spelt)] += 1
                elif module in sys.stdlib_module_names:
                    continue
                break

    def _on_listing(self, path: Any) -> None:
        path = "." if path is None else path
        if not str(next(_frames()).f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
            self._on_open(path, None, os.O_RDONLY)
        else:
            _with_absolute(lambda spelt: self.import_listings.update([normalized(spelt)]), path)

    def _on_lookup(self, path: Any, *_: Any) -> None:
        if self._accesses:
            _with_absolute(self._accesses.looked_up, path)
        _with_absolute(self._claim, path)

    def _claim(self, spelt: str) -> None:
        if not is_installed(spelt) and self._asked_by_user():
            self.users_paths.add(normalized(spelt))

    def _on_variable(self, environ: Any, name: Any) -> None:
        if isinstance(name, str | bytes) and self._asked_by_user():
            self._ask(f"env:{os.fsdecode(name)}")

    def _on_import(
        self, name: str, namespace: Any = None, _locals: Any = None, _names: Any = (), level: int = 0
    ) -> None:
        importer = namespace.get("__name__") if isinstance(namespace, dict) else None
        if level == 0 and str(importer).partition(".")[0] not in self._tools:
            self._on_package(name)

    def _on_package(self, name: str) -> None:
        package = name.partition(".")[0]
        if package.isidentifier() and package != PACKAGE and package not in sys.stdlib_module_names:
            self._ask(f"package:{package}")
            if self._accesses and package not in self._tools and self._asked_by_user():
                self.users_packages.add(package)

    def _on_unseen_reader(self, event: str, *_: Any) -> None:
        if self._asked_by_user():
            self.unseen_reader = event

    def _is_ours(self, module: str) -> bool:
        package = module.partition(".")[0]
        return package in self._tools or package in sys.stdlib_module_names

    def _asked_by_user(self) -> bool:
        """Whether the user's code is on the stack. A tool that it calls acts for it, unless that is being imported."""
        has_tool = False
        for frame in _frames():
            package = _package_of(str(frame.f_globals.get("__name__")))
            if package in self._tools:
                has_tool = True
                if frame.f_code.co_name == "<module>":
                    return False
            elif package not in sys.stdlib_module_names and package != "__main__":
                return True
        return not has_tool  # A thread of a pool may run nothing but the standard library, for the user.


@functools.cache
def _package_of(module: str) -> str:
    """It is asked of each frame of dynamo's deep stacks."""
    return module.partition(".")[0]


def _with_absolute(use: Callable[..., None], *paths: Any) -> None:
    """Calls `use` unless a path is a descriptor."""
    if all(isinstance(path, str | bytes | os.PathLike) for path in paths):
        texts = map(os.fsdecode, paths)
        use(*(text if text.startswith("/") else os.path.join(os.getcwd(), text) for text in texts))


def _frames() -> Iterator[FrameType]:
    """The stack, innermost first, without this module's frames."""
    frame, ours = sys._getframe(1), globals()
    while frame := frame.f_back:  # type: ignore[assignment]
        if frame.f_globals is not ours:
            yield frame
