"""Finds a module's tests, their parameters and their marks. Starting pytest for each case would cost a second."""

import enum
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import pytest
from executorch.backends.arm.test import common

from toolchain.internals.harness import InexpressibleError
from toolchain.spec.arm_test import Xfail

_PARAMETER_SET = type(pytest.param())
# We bring runners of our own, so a missing FVP, runner or converter is no reason to skip or to expect a failure.
MISSING_TOOL_MARKS = [
    decorator.mark for name, decorator in vars(common).items() if name.startswith(("XfailIfNo", "XfailfNo", "SkipIfNo"))
]


@dataclass(frozen=True)
class Item:
    """One test: a function with one choice of parameters."""

    owner: type | None
    function: Callable[..., Any]
    name: str
    parameters_id: str | None
    parameters: dict[str, Any]
    marks: list[pytest.Mark]
    fixtures: list[str]

    @property
    def id(self) -> str:
        name = f"{self.owner.__name__}::{self.name}" if self.owner else self.name
        return name if self.parameters_id is None else f"{name}[{self.parameters_id}]"

    def call(self) -> None:
        parameters = inspect.signature(self.function).parameters.values()
        wanted = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
        if fixtures := [name for name in (*wanted, *self.fixtures) if name not in (*self.parameters, "self")]:
            raise InexpressibleError(f"it needs the pytest fixture {fixtures[0]}")
        if self.owner is None:
            self.function(**self.parameters)
            return
        if any(hasattr(self.owner, hook) for hook in ("setUp", "setup_method", "setup_class")):
            raise InexpressibleError("its class has set-up methods")
        self.function(self.owner(), **self.parameters)

    def skip_reason(self) -> str | None:
        for mark in self._active("skip", "skipif"):
            unconditional = mark.args[0] if mark.name == "skip" and mark.args else None
            return str(mark.kwargs.get("reason") or unconditional or "marked to be skipped")
        return None

    def xfail(self) -> Xfail | None:
        for mark in self._active("xfail"):
            raises = mark.kwargs.get("raises") or ()
            names = tuple(error.__name__ for error in (raises if isinstance(raises, tuple) else (raises,)))
            return Xfail(str(mark.kwargs.get("reason") or "marked xfail"), bool(mark.kwargs.get("strict")), names)
        return None

    def _active(self, *names: str) -> Iterator[pytest.Mark]:
        for mark in self.marks:
            if mark.name in names and not any(mark is ignored for ignored in MISSING_TOOL_MARKS):
                conditions = (mark.kwargs["condition"],) if "condition" in mark.kwargs else mark.args
                namespace = self.function.__globals__
                holds = (eval(test, namespace) if isinstance(test, str) else test for test in conditions)
                if mark.name == "skip" or not conditions or any(holds):
                    yield mark


def collect(module: ModuleType) -> Iterator[Item]:
    automatic = [name for name, value in vars(module).items() if _is_autouse_fixture(value)]
    for name, value in list(vars(module).items()):
        if inspect.isfunction(value) and name.startswith("test"):
            yield from _expand(None, name, value, _marks(value) + _marks(module), automatic)
        elif inspect.isclass(value) and name.startswith("Test") and getattr(value, "__test__", True):
            for method_name, method in inspect.getmembers(value, inspect.isfunction):
                if method_name.startswith("test"):
                    marks = _marks(method) + _marks(value) + _marks(module)
                    yield from _expand(value, method_name, method, marks, automatic)


def _is_autouse_fixture(value: Any) -> bool:
    return type(value).__name__ == "FixtureFunctionDefinition" and "autouse=True" in repr(vars(value))


def _marks(marked: Any) -> list[pytest.Mark]:
    return _as_marks(getattr(marked, "pytestmark", []))


def _as_marks(given: Any) -> list[pytest.Mark]:
    marks = given if isinstance(given, list | tuple) else [given]
    return [mark.mark if isinstance(mark, pytest.MarkDecorator) else mark for mark in marks]


def _expand(
    owner: type | None, name: str, function: Any, marks: list[pytest.Mark], fixtures: list[str]
) -> Iterator[Item]:
    fixtures = [*fixtures, *(fixture for mark in marks if mark.name == "usefixtures" for fixture in mark.args)]
    axes = [_choices(*mark.args, **mark.kwargs) for mark in marks if mark.name == "parametrize"]
    if not all(axes):
        yield Item(owner, function, name, None, {}, [pytest.mark.skip("it has no parameters").mark], fixtures)
    for choice in itertools.product(*axes):
        parameters = {key: value for _, values, _ in choice for key, value in values.items()}
        own_marks = [mark for _, _, more in choice for mark in more]
        label = "-".join(label for label, _, _ in choice) if choice else None
        yield Item(owner, function, name, label, parameters, marks + own_marks, fixtures)


def _choices(argnames: Any, argvalues: Any, ids: Any = None, **_: Any) -> list[tuple[str, dict[str, Any], list[Any]]]:
    names = [name.strip() for name in argnames.split(",") if name.strip()] if isinstance(argnames, str) else argnames
    sets = [
        entry if isinstance(entry, _PARAMETER_SET) else pytest.param(*([entry] if names == [argnames] else entry))
        for entry in argvalues
    ]
    labels = []
    for position, case in enumerate(sets):
        given = case.id if case.id is not None or ids is None or callable(ids) else list(ids)[position]
        parts = (_label(value, name, position, ids) for name, value in zip(names, case.values, strict=True))
        labels.append("-".join(parts) if given is None else str(given))
    totals, seen = Counter(labels), Counter[str]()
    choices = []
    for label, case in zip(labels, sets, strict=True):
        suffix = f"{'_' * label[-1:].isdigit()}{seen[label]}" if totals[label] > 1 else ""
        seen[label] += 1
        choices.append((label + suffix, dict(zip(names, case.values, strict=True)), _as_marks(case.marks)))
    return choices


def _label(value: Any, name: str, position: int, ids: Any) -> str:
    if callable(ids) and (chosen := ids(value)) is not None:
        value = chosen
    if value is None or isinstance(value, str | int | float | complex | enum.Enum):
        return str(value)
    return getattr(value, "__name__", f"{name}{position}")
