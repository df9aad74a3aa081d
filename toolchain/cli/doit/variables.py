"""doit takes any word with = in it for a variable, so `lower:add[k=3]` would quietly select everything."""

from typing import Any

from doit import doit_cmd

from toolchain.goals.verbs import is_selector
from toolchain.spec.errors import UsageError


class Variables(dict[str, str]):
    """The command line's variables; those that dodo.py never asks for are mistakes."""

    def __init__(self, given: dict[str, str]) -> None:
        super().__init__(given)
        self._read: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return super().get(name, default)

    def refuse_selectors(self) -> None:
        for name in filter(is_selector, self.keys() - self._read):
            raise UsageError(f"{name}={self[name]}: dodo.py reads no variable {name}; in a name, = is written +3D")

    def refuse_unread(self) -> None:
        self.refuse_selectors()
        for name in self.keys() - self._read:
            raise UsageError(f"{name}={self[name]}: dodo.py reads no variable {name}; settings go in a target file")


def watch_variables() -> Variables:
    variables = doit_cmd._CMDLINE_VARS = Variables(doit_cmd._CMDLINE_VARS or {})
    return variables
