"""Writes the tables of verbs and commands in docs/commands.md from the texts that `doit help` prints.

.venv/bin/python -m scripts.reference
"""

import pkgutil
import re
import tomllib
from pathlib import Path

from toolchain.goals.verbs import VERBS

REPOSITORY = Path(__file__).parents[1]
PAGE = REPOSITORY / "docs/commands.md"


def verbs() -> list[str]:
    rows = ["| verb | does |", "|---|---|"]
    for name, verb in VERBS.items():
        rows.append(_row(name, verb.purpose))
        rows += [_row(f"{name} --{option.name}", option.purpose) for option in verb.options]
    return rows


def commands() -> list[str]:
    """The commands that lowerit adds to doit. `dumpdb` only mends one of doit's own."""
    entry_points = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["entry-points"]["doit.COMMAND"]
    classes = {name: pkgutil.resolve_name(place) for name, place in entry_points.items() if name != "dumpdb"}
    rows = [_row(f"doit {name} {command.doc_usage}".strip(), command.doc_purpose) for name, command in classes.items()]
    return ["| command | does |", "|---|---|", *rows]


def _row(typed: str, purpose: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{typed}`", purpose)) + " |"


def current_page() -> str:
    """The page, with each table written afresh between `<!-- NAME -->` and `<!-- end -->`."""
    tables = {"verbs": verbs(), "commands": commands()}
    return re.sub(
        r"(<!-- (\w+) -->\n).*?(<!-- end -->)",
        lambda found: "\n".join((found[1], *tables[found[2]], "", found[3])),
        PAGE.read_text(),
        flags=re.S,
    )


if __name__ == "__main__":
    PAGE.write_text(current_page())
