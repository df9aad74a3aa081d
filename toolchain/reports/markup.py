"""The templates of pages, with the filters that keep a user's text from becoming markup."""

import json
import re

from toolchain.config.templating import Filters, Templates
from toolchain.config.workspace import Workspace
from toolchain.reports.text import printable
from toolchain.spec.sizes import format_size

_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def page_templates(workspace: Workspace, folder: str) -> Templates:
    filters: Filters = {
        "markdown_name": _markdown_name,
        "xml_text": _xml,
        "markdown_text": _markdown,
        "toml_value": _toml,
        "size": format_size,
    }
    return Templates(f"templates/{folder}/", workspace.templates(folder), filters)


def _xml(text: str) -> str:
    return _NOT_IN_XML.sub("?", printable(text))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@#:!]", lambda mark: f"&#{ord(mark.group())};", " ".join(printable(text).split()))


def _markdown_name(name: str) -> str:
    """Names keep to a safe alphabet, unless someone has edited them in a file."""
    return f"`{name}`" if re.fullmatch(r"[\w.+:-]+", name) else _markdown(name)


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
