"""Renders the Jinja templates that a workspace may override, with errors that name the template and its line."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

import jinja2

from toolchain.spec.errors import UsageError
from toolchain.spec.text import decode_text

Filters = Mapping[str, Callable[..., Any]]


class Templates:
    def __init__(
        self, folder: str, sources: Mapping[str, bytes], filters: Filters, *, lstrip_blocks: bool = True
    ) -> None:
        """`folder` is where a user would look for the names in `sources`."""
        self._folder = folder
        self._sources = sources
        self._environment = jinja2.Environment(
            loader=jinja2.FunctionLoader(self._load),
            autoescape=jinja2.select_autoescape(["html.j2", "xml.j2", "svg.j2"]),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=lstrip_blocks,
            keep_trailing_newline=True,
        )
        self._environment.filters |= filters
        self._environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}

    def render(self, name: str, context: Mapping[str, Any]) -> bytes:
        try:
            return self._environment.get_template(name).render(context).encode(errors="replace")
        except UsageError:
            raise
        except Exception as error:  # A template is a program, so it can raise anything.
            frames = traceback.extract_tb(error.__traceback__)
            places = [f"{frame.filename}:{frame.lineno}" for frame in frames if frame.filename.startswith(self._folder)]
            cause = error.message if isinstance(error, jinja2.TemplateError) else f"{type(error).__name__}: {error}"
            if isinstance(error, jinja2.TemplateNotFound):
                cause = f"there is no template {error.name}"
            raise UsageError(f"{places[-1] if places else self._folder + name}: {cause}") from None

    def _load(self, name: str) -> tuple[str, str, None] | None:
        if name not in self._sources:
            return None
        return decode_text(self._sources[name], self._folder + name), self._folder + name, None
