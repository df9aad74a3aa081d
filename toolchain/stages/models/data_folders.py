"""Which files of a folder are data, in which order, and of which class."""

from collections.abc import Callable
from pathlib import Path

import natsort

from toolchain.spec.errors import DataError
from toolchain.stages.models import data_files, media_files

_KINDS = ", ".join((*data_files.SUFFIXES, *media_files.SUFFIXES))
_MOST_NAMED = 5


def files_in(path: Path, warn: Callable[[str], None]) -> list[tuple[Path, str | None]]:
    """Each file with its class, which is the name of its subfolder. Subfolders count only if nothing else does."""
    if not path.exists():
        raise DataError(f"there is no file or folder {path}; paths start at the workspace")
    if not path.is_dir():
        if path.suffix.lower() not in (*data_files.SUFFIXES, *media_files.SUFFIXES):
            raise DataError(f"{path} is of no kind that can be read, which are {_KINDS}")
        return [(path, None)]
    if own := _own_files(path):
        _warn_of_the_rest(path, own, warn)
        return [(file, None) for file in own]
    classes = {folder: files for folder in _entries(path) if folder.is_dir() and (files := _own_files(folder))}
    if not classes:
        raise DataError(f"{path} holds no data, in itself or in a subfolder; the kinds that can be read are {_KINDS}")
    for folder, read in ((path, list(classes)), *classes.items()):
        _warn_of_the_rest(folder, read, warn)
    return [(file, folder.name) for folder, files in classes.items() for file in files]


def _own_files(folder: Path) -> list[Path]:
    """Arrays come before images and sounds, and those before tables, which beside them are likely their notes."""
    files = [entry for entry in _entries(folder) if not entry.is_dir()]
    for suffixes in (data_files.SUFFIXES, set(media_files.SUFFIXES) - {".csv"}, {".csv"}):
        if found := [file for file in files if file.suffix.lower() in suffixes]:
            return found
    return []


def _warn_of_the_rest(folder: Path, read: list[Path], warn: Callable[[str], None]) -> None:
    known = set(read)
    skipped = [
        entry.name + "/" * entry.is_dir() for entry in _entries(folder) if entry not in known and not _is_note(entry)
    ]
    if skipped:
        more = f" and {len(skipped) - _MOST_NAMED} more" * (len(skipped) > _MOST_NAMED)
        warn(f"{folder} also holds {', '.join(skipped[:_MOST_NAMED])}{more}; those are not read")


def _entries(folder: Path) -> list[Path]:
    """In the order that people count in, 2 before 10, since labels that are given apart are matched by position."""
    visible = sorted(entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name != "__pycache__")
    return natsort.natsorted(visible, key=lambda entry: entry.stem)


def _is_note(entry: Path) -> bool:
    return entry.name.lower().startswith(("readme", "license", "licence")) and not entry.is_dir()
