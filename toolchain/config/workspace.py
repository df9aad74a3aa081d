"""A folder of models and targets."""

import functools
import os
from pathlib import Path

from toolchain.config import tuning_files
from toolchain.config.built_in import built_in_folder
from toolchain.config.settings import FILE_NAME, load_settings
from toolchain.config.target_files import TargetFiles
from toolchain.spec.errors import UsageError
from toolchain.spec.names import escape
from toolchain.spec.program_files import SUFFIXES

BUILD = "build"
REPORT_FOLDER = "_report"
_SUFFIXES = (".py", ".pt2")


class Workspace:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.realpath(root))
        self.settings = load_settings(self.root)
        self.targets = TargetFiles(self.root)

    @functools.cached_property
    def models(self) -> dict[str, str]:
        """Each model's name and the path of its file."""
        for folder in self.settings.model_folders:
            if not (self.root / folder).is_dir():
                raise UsageError(f"{FILE_NAME}: model_folders names {folder}, which is not a folder")
        models: dict[str, str] = {}
        tunings: list[str] = []
        for folder in dict.fromkeys(map(os.path.normpath, ("models", *self.settings.model_folders))):
            for file in sorted(os.listdir(self.root / folder)) if (self.root / folder).is_dir() else ():
                stem, suffix = os.path.splitext(file)
                # A program beside a model of its name is what that model's cases name, or what was made of it.
                is_alone = not any(
                    (self.root / folder / (stem + own)).exists() for own in _SUFFIXES if suffix in SUFFIXES
                )
                if suffix in (*_SUFFIXES, *SUFFIXES) and is_alone and file[0] not in "_." and file != "conftest.py":
                    path = os.path.join(folder, file)
                    if models.setdefault(escape(stem), path) != path:
                        raise UsageError(
                            f"{models[escape(stem)]} and {path} would both be the model {stem}; rename one"
                        )
                elif file.endswith(tuning_files.SUFFIX) and file[0] not in "_.":
                    tunings.append(os.path.join(folder, file))
        tuning_files.refuse_unused(self.root, tunings, list(models.values()))
        return dict(sorted(models.items()))

    def template(self, name: str) -> Path:
        own = self.root / "templates" / name
        return own if own.is_file() else built_in_folder("templates") / name

    def templates(self, folder: str) -> dict[str, bytes]:
        """The built-in ones of a folder, with the workspace's own in their place and beside them."""
        folders = (built_in_folder("templates") / folder, self.root / "templates" / folder)
        paths = {str(path.relative_to(top)): path for top in folders for path in sorted(top.rglob("[!.]*"))}
        return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
