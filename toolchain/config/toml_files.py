"""Reads the TOML files that users type into typed structures, with errors that name the file, line and key."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from toolchain.spec.errors import UsageError, suggestion
from toolchain.spec.text import decode_text

FORMAT = 1
Table = TypeVar("Table", bound=msgspec.Struct)


class TomlFile:
    def __init__(self, path: Path, shown_as: str) -> None:
        self.shown_as = shown_as
        try:
            self._text = decode_text(path.read_bytes(), shown_as)
            self.table: dict[str, Any] = tomllib.loads(self._text)
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"{shown_as}: not valid TOML: {error}") from None
        except OSError as error:
            raise UsageError(f"{shown_as}: {error.strerror}") from None
        if (version := self.table.pop("format", FORMAT)) != FORMAT:
            raise self.error("format", f"format {version!r} is unknown; this lowerit reads format {FORMAT}")

    def error(self, key: str, problem: str) -> UsageError:
        last = re.escape(re.sub(r"\[.*", "", key.rpartition(".")[2]))
        found = re.search(rf"^[ \t\[]*(\w+\.)?{last}[ \t]*[=\]]", self._text, re.MULTILINE) if last else None
        line = f":{self._text.count(chr(10), 0, found.start()) + 1}" if found else ""
        return UsageError(f"{self.shown_as}{line}: {problem}")

    def convert(self, table: dict[str, Any], schema: type[Table]) -> Table:
        """`table` is this file's content, perhaps merged over that of files which were valid."""
        try:
            return msgspec.convert(table, schema)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$.")
            raise self._explain(problem, place.rstrip("`"), schema) from None

    def _explain(self, problem: str, key: str, schema: type[Table]) -> UsageError:
        known = _keys(msgspec.inspect.type_info(schema))
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
            name = unknown.group(1)
            wrong = f"{key}.{name}" if key else name
            elsewhere = [other for other in known if other.rpartition(".")[2] == name]
            siblings = [other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == key]
            hint = f" Did you mean {elsewhere[0]}?" if elsewhere else suggestion(name, siblings)
            return self.error(wrong, f"unknown key `{wrong}`.{hint}")
        if invalid := re.fullmatch(r"Invalid enum value '(.*)'", problem):
            hint = suggestion(invalid.group(1), _choices(known.get(re.sub(r"\[.*", "", key))))
            return self.error(key, f'`{key}` cannot be "{invalid.group(1)}".{hint}')
        return self.error(key, f"`{key}`: {problem}" if key else problem)


def _keys(info: Any, prefix: str = "") -> dict[str, Any]:
    keys = {}
    for field in getattr(info, "fields", ()):
        keys[prefix + field.name] = field.type
        keys |= _keys(field.type, f"{prefix}{field.name}.")
    return keys


def _choices(info: Any) -> list[str]:
    if hasattr(info, "item_type"):
        return _choices(info.item_type)
    nested = [choice for member in getattr(info, "types", ()) for choice in _choices(member)]
    return [*getattr(info, "values", ()), *nested]
