"""Sees which functions an action runs, in those folders of a tool that people edit all day.

A function that has left something behind in its modules counts for every later action of the process, which may use
that without a call. So do the functions that ran on import.
"""

import builtins
import collections
import functools
import gc
import marshal
import operator
import os
import sys
import types
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from typing import Any

from toolchain.engine.cache.functions import MARKS, parsed
from toolchain.engine.cache.own_code import PACKAGE, PACKAGE_FOLDER
from toolchain.engine.cache.packages import Packages, is_installed

_CACHE = type(functools.cache(print))
_CONTAINERS = (dict, list, set, frozenset, tuple, collections.deque, types.CellType, types.MethodType)
_WRAPPERS = (functools.partial, classmethod, staticmethod, property, _CACHE)


class _Marks(dict[str, None]):
    process: int
    on_mark_in_a_fork: Callable[[str], None]

    def __missing__(self, key: str) -> None:
        self[key] = None
        if os.getpid() != self.process:
            self.on_mark_in_a_fork(key)


class FunctionUse:
    def __init__(self, packages: Packages, folders: Iterable[str], on_mark_in_a_fork: Callable[[str], None]) -> None:
        """Each of the `folders` starts with the name of a watched package, and includes those below it."""
        self._folders = tuple(f"{folder}/" for folder in folders)
        self._roots = {f"{path}/": name for name in packages.watched for path in packages.source_paths(name)}
        self._roots[f"{PACKAGE_FOLDER}/"] = PACKAGE
        self.ran = _Marks()
        self.ran.process, self.ran.on_mark_in_a_fork = os.getpid(), on_mark_in_a_fork
        self.lasting: set[str] = set()
        self._loaded: list[str] = []
        self._state = _State([])

    def covers(self, name: str) -> bool:
        return f"{name}/".startswith(self._folders)

    def install(self) -> None:
        """Python takes a .pyc for current after an edit that keeps the size within the same second.

        So no file outside site-packages gets one, and the code of ours and of watched packages is kept by its content.
        """
        setattr(builtins, MARKS, self.ran)
        cached_code = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, module: str) -> types.CodeType | None:
            path = loader.path
            names = (f"{name}/{path[len(root) :]}" for root, name in self._roots.items() if path.startswith(root))
            if is_covered := self.covers(name := next(names, "")):
                self._loaded.append(module)
            elif is_installed(path):
                return cached_code(loader, module)
            code = parsed(name, source := loader.get_data(path), whole=not is_covered).code
            return _from_file(marshal.loads(code), path) if code else loader.source_to_code(source, path)

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]

    def has_left_no_state(self) -> bool:
        return self._state.modules == self._loaded and (not self.ran or self._state.is_as_before())

    def end_action(self, *, is_known_clean: bool = False) -> None:
        """Makes the marks ready for the next action, in this process or a fork of it."""
        if not (is_known_clean or self.has_left_no_state()):
            self.lasting.update(self.ran)
            self._state = _State(self._loaded)
        self.ran.clear()


def _from_file(code: types.CodeType, path: str) -> types.CodeType:
    constants = (_from_file(inner, path) if isinstance(inner, types.CodeType) else inner for inner in code.co_consts)
    return code.replace(co_filename=path, co_consts=tuple(constants))


class _State:
    """All that some modules hold, in containers, classes, closures and objects of their own, at any depth."""

    def __init__(self, modules: list[str]) -> None:
        self.modules, self._holders = list(modules), []
        own, seen = set(modules), {id(vars(builtins)), id(sys.modules)}
        pending: list[Any] = [vars(sys.modules[name]) for name in modules if name in sys.modules]
        while pending:
            if id(value := pending.pop()) not in seen and _may_hold_state(value, own):
                seen.add(id(value))
                self._holders.append(value)
                pending += gc.get_referents(value)
        self._empty_caches = [one for one in self._holders if type(one) is _CACHE and not one.cache_info().currsize]
        self._held = gc.get_referents(*self._holders)

    def is_as_before(self) -> bool:
        """A cache is emptied first, since that costs less than what its callers would come to depend on."""
        for cache in self._empty_caches:
            cache.cache_clear()
        held = gc.get_referents(*self._holders)
        return len(held) == len(self._held) and all(map(operator.is_, held, self._held))


def _may_hold_state(value: Any, modules: set[str]) -> bool:
    kind = type(value)
    if kind is types.FunctionType:
        return value.__globals__.get("__name__") in modules
    home = (value if issubclass(kind, type) else kind).__module__
    return issubclass(kind, _CONTAINERS + _WRAPPERS) or (type(home) is str and home in modules)
