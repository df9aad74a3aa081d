"""Command lines on which options and selectors come in any order."""

from typing import Any


def options_and_words(parser: Any, arguments: list[str], params: Any) -> tuple[Any, list[str]]:
    params, rest = parser.parse_only(arguments, params)
    words = []
    while rest:
        words.append(rest.pop(0))
        params, rest = parser.parse_only(rest, params)
    return params, words


def asks_for_help(arguments: list[str]) -> bool:
    return "--help" in arguments or "-h" in arguments
