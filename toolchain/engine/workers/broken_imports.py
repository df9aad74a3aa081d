"""A module that fails to import in a fork server fails the actions that need it, and no others."""

import sys
import traceback
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from toolchain.engine.workers.failures import summarize
from toolchain.spec.errors import BrokenImportError


class BrokenImports(Loader):
    """As a finder, it repeats the first error. A second attempt might trip over what the first has registered."""

    def __init__(self) -> None:
        self.errors: dict[str, BaseException] = {}

    def add(self, name: str, error: BaseException) -> None:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "<module>"]
        first = error.__cause__ if isinstance(error, BrokenImportError) and error.__cause__ else error
        for module in (name, *(str(frame.f_globals.get("__name__")) for frame in frames)):
            self.errors.setdefault(module, first)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and name in self.errors)
        if spec := next(filter(None, (finder.find_spec(name, *where) for finder in others)), None):
            spec.loader = self
        return spec

    def create_module(self, spec: ModuleSpec) -> NoReturn:
        error = self.errors[spec.name]
        raise BrokenImportError(f"{_place(error)} fails to import: {summarize(error)}") from error

    def exec_module(self, module: ModuleType) -> None:
        pass


def _place(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}"
    modules = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{modules[-1].filename}:{modules[-1].lineno}" if modules else "a module"
