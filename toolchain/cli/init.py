"""The `lowerit` command."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import NoReturn

from toolchain.cli.errors import guarded
from toolchain.config.built_in import built_in_folder
from toolchain.spec.errors import UsageError

# Kept under other names in templates/, where git and the wheel's builder would otherwise obey or skip them.
_RENAMED = {"gitignore": ".gitignore"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; {self.format_usage().strip()}")


def main() -> None:
    sys.exit(guarded(_init))


def _init() -> None:
    parser = _Parser(prog="lowerit", description="Makes a workspace. All else is done there with doit.")
    init = parser.add_subparsers(required=True, metavar="init").add_parser("init", help="make a workspace")
    init.add_argument("folder", metavar="DIR", type=Path)
    folder = parser.parse_args().folder
    for name in write_workspace(folder):
        print(f"kept your {name}")
    print(f"The workspace is ready. Next:\n  cd {shlex.quote(str(folder))}\n  doit test:u55")


def write_workspace(folder: Path) -> list[str]:
    """Never overwrites. Returns the files that were there already."""
    template = built_in_folder("templates") / "workspace"
    sources = [path for path in sorted(template.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, not a folder")
    if (config := folder / "doit.cfg").exists() and b"toolchain.cli" not in config.read_bytes():
        lines = (template / config.name).read_text()
        raise UsageError(f"{config} exists; add these lines to it and try again:\n{lines}")
    kept = []
    for source in sources:
        name = str(source.relative_to(template))
        destination = folder / _RENAMED.get(name, name)
        if destination.exists():
            kept.append(str(destination))
        else:
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.write_bytes(source.read_bytes())
    return kept
