"""Runs one stage after another in a folder, with no cache: each reads what the earlier ones left there."""

from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from toolchain.engine.job import Job


def run_in_folder(
    stage: Callable[[Job], None], params: object, folder: Path, timeout: float, also: Mapping[str, Path]
) -> None:
    inputs = {path.name: path for path in folder.iterdir() if path.is_file()} | dict(also)
    stage(Job(msgspec.json.encode(params), {name: str(path) for name, path in inputs.items()}, str(folder), timeout))
