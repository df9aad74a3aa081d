"""Inputs as a case gives them, by position or by name, as the positional arguments that are exported."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from toolchain.internals.trees import leaf_names, tree_map
from toolchain.spec.errors import DataError


class Signature:
    def __init__(self, example: Any, forward: Callable[..., Any] | None = None) -> None:
        """A dict names the parameters of `forward` if its keys are theirs. Any other is one argument."""
        parameters = parameters_of(forward)
        self._defaults: dict[str, Any] = {}
        self._keys: list[Any] = list(example) if isinstance(example, Mapping) else []
        self._order: list[str] = []
        self.keywords: list[str] = []
        """The last arguments, if `forward` takes them only by name."""
        kinds = {name: parameter.kind for name, parameter in parameters.items()}
        positional = [name for name in kinds if kinds[name] == inspect.Parameter.POSITIONAL_OR_KEYWORD]
        named = {*positional, *(name for name in kinds if kinds[name] == inspect.Parameter.KEYWORD_ONLY)}
        by_name = [key for key in self._keys if key not in positional]
        fits = inspect.Parameter.VAR_KEYWORD in kinds.values() or set(self._keys) <= named
        required = {name for name in named if parameters[name].default is inspect.Parameter.empty}
        if self._keys and fits and required <= set(self._keys) and (len(self._keys) > 1 or by_name):
            last = max((at for at, name in enumerate(positional) if name in self._keys), default=-1)
            self._defaults = {name: parameters[name].default for name in positional[: last + 1]}
            self._order, self.keywords = [*self._defaults, *by_name], by_name
        self.example = self.arguments(example, "the inputs")
        names = self._order or [*parameters, *[""] * len(self.example)]
        self.names = [
            inner or (name if len(leaf_names(argument)) == 1 else "")
            for name, argument in zip(names, self.example, strict=False)
            for inner in leaf_names(argument)
        ]
        """For each flat input, its key or else its parameter."""

    def arguments(self, given: Any, place: str) -> tuple[Any, ...]:
        if isinstance(given, tuple | list) and len(given) == 2 and self._keys and isinstance(given[0], Mapping):
            return (*self.arguments(given[0], place), given[1])  # The second is a label.
        if isinstance(given, Mapping) and self._keys:
            if missing := [key for key in self._keys if key not in given]:
                raise DataError(f"{place} has no {missing[0]!r}, which the example inputs have")
            values = {key: given[key] for key in self._keys}
            given = [(self._defaults | values)[name] for name in self._order] if self._order else values
        arguments = tuple(given) if isinstance(given, tuple | list) else (given,)
        arguments = tuple(tree_map(lambda leaf: torch.tensor(leaf) if _is_numbers(leaf) else leaf, arguments))
        return _in_order(arguments, getattr(self, "example", arguments))


class Positional(torch.nn.Module):
    """Passes its last arguments on by name."""

    def __init__(self, model: torch.nn.Module, keywords: list[str]) -> None:
        super().__init__()
        self.model = model
        self.keywords = keywords

    def forward(self, *arguments: Any) -> Any:
        positional, named = split_arguments(arguments, self.keywords)
        return self.model(*positional, **named)


def split_arguments(arguments: tuple[Any, ...], keywords: list[str]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    split = len(arguments) - len(keywords)
    return arguments[:split], dict(zip(keywords, arguments[split:], strict=True))


def parameters_of(function: Callable[..., Any] | None) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters if function else {}
    except ValueError:  # Built into torch, such as torch.div.
        return {}


def _is_numbers(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "USO"


def _in_order(value: Any, example: Any) -> Any:
    """Inputs are matched by position once they are flat, so each dict must have the order of the example's."""
    if type(value) is dict and isinstance(example, dict) and value.keys() == example.keys():
        return {key: _in_order(value[key], example[key]) for key in example}
    if type(value) in (tuple, list) and isinstance(example, tuple | list):
        return type(value)([*map(_in_order, value, example), *value[len(example) :]])
    return value
