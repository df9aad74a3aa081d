"""`doit watch`. Each build is a new process, so an edit to dodo.py or to lowerit itself takes effect too."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import watchfiles

from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine.cache.own_code import PACKAGE_FOLDER
from toolchain.engine.cache.packages import is_installed
from toolchain.engine.observe.probes import OF_A_FILE
from toolchain.goals.context import open_context
from toolchain.spec.errors import BAD_USAGE, UsageError

_WAKE_MILLISECONDS = 200


def run(params: dict[str, Any], words: list[str]) -> int:
    root = Path.cwd()
    paths, first = _paths(root), True
    try:
        while True:
            # The watcher is set up before each build, so an edit made during the build starts another.
            changes = watchfiles.watch(
                *sorted(paths), yield_on_timeout=True, rust_timeout=_WAKE_MILLISECONDS, ignore_permission_denied=True
            )
            next(changes)
            while True:
                status = subprocess.run([sys.executable, "-m", "doit", "run", *words]).returncode
                if first and status == BAD_USAGE:
                    return status
                first = False
                if (wanted := _paths(root)) != paths:
                    paths = wanted
                    break
                print("\nWatching for changes; Ctrl-C stops.", flush=True)
                while not next(changes) and _top_level(root) <= paths:
                    pass
    except KeyboardInterrupt:
        return 0


def _top_level(root: Path) -> set[str]:
    """The root is left out: watching every folder of a virtual environment would exhaust the kernel's watches."""
    entries = (entry for entry in root.iterdir() if entry.name[0] != "." and entry.name not in (BUILD, "__pycache__"))
    return {str(entry) for entry in entries if entry.is_dir() and not (entry / "pyvenv.cfg").exists()} | {
        str(entry) for entry in root.iterdir() if entry.suffix in (".py", ".toml", ".cfg") and entry.exists()
    }


def _paths(root: Path) -> set[str]:
    """Also whatever the models were seen to read, the files that targets name, and editable tools."""
    paths = _top_level(root)
    try:
        workspace = Workspace(root)
        scheduler = open_context(workspace).scheduler
        paths |= {str(root / folder) for folder in workspace.settings.model_folders}
        for config in (workspace.targets[name].config for name in workspace.targets.names):
            paths |= set(config.files.values())
        paths |= {
            path
            for path in (PACKAGE_FOLDER, *scheduler.builder.probes.packages.source_paths("executorch"))
            if not is_installed(path)
        }
        for stamp in scheduler.folder.stamps(""):
            questions = stamp.current.observed if stamp.current else ()
            paths |= {str(root / asked.partition(":")[2]) for asked in questions if asked.startswith(OF_A_FILE)}
    except UsageError:
        pass  # The build reports it, and the file at fault is watched already.
    return {path for path in paths if os.path.exists(path) and Path(path) not in (root, root / BUILD)}
