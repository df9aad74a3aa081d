"""Command lines on which options and selectors come in any order."""

from collections.abc import Callable
from typing import Any

from doit.cmd_base import Command


def option(name: str, kind: type, purpose: str, default: object = None) -> dict[str, Any]:
    return {"name": name, "long": name.replace("_", "-"), "type": kind, "default": default, "help": purpose}


def options_and_words(
    command: Command, arguments: list[str], goes_on: Callable[[str], bool] = lambda word: True
) -> tuple[Any, list[str]]:
    """The options after a word for which `goes_on` is false are left among the words."""
    params, rest = command.cmdparser.parse(arguments)
    words: list[str] = []
    while rest:
        words.append(rest.pop(0))
        if goes_on(words[-1]):
            params, rest = command.cmdparser.parse_only(rest, params)
    params.update(command.opt_vals)
    return params, words


def asks_for_help(arguments: list[str]) -> bool:
    return "--help" in arguments or "-h" in arguments
