"""Which files of a folder are data, in which order, and of which class."""

import os
from collections.abc import Callable
from pathlib import Path

import natsort

from toolchain.data import data_files, media_files, tables
from toolchain.data.limits import MOST_SAMPLES
from toolchain.spec.errors import DataError

# Arrays come before images and sounds, and those before tables, which beside them are likely their notes.
_PREFERRED = (data_files.SUFFIXES, media_files.SUFFIXES, (tables.SUFFIX,))
_SUFFIXES = [suffix for suffixes in _PREFERRED for suffix in suffixes]
_KINDS = ", ".join(_SUFFIXES)
_MOST_NAMED = 5

Entries = list[os.DirEntry[str]]


class FolderName(str):
    """A label that is the name of a folder. Even if it is made of digits, it need not be the number of its class."""


def files_in(path: Path, warn: Callable[[str], None]) -> list[tuple[Path, FolderName | None]]:
    """Each file with its class, which is the name of its subfolder. Subfolders count only if nothing else does."""
    if not path.exists():
        raise DataError(f"there is no file or folder {path}; paths start at the workspace")
    if not path.is_dir():
        if path.suffix.lower() not in _SUFFIXES:
            raise DataError(f"{path} is of no kind that can be read, which are {_KINDS}")
        return [(path, None)]
    entries = _entries(path, path, MOST_SAMPLES)
    if own := _own_files(entries):
        _warn_of_the_rest(path, entries, own, warn)
        return [(path / file.name, None) for file in _in_order(own)]
    inside, room = {}, MOST_SAMPLES
    for folder in _in_order([entry for entry in entries if entry.is_dir()]):
        inside[folder] = _entries(path / folder.name, path, room)
        room -= len(inside[folder])
    if not (classes := {folder: files for folder in inside if (files := _own_files(inside[folder]))}):
        raise DataError(f"{path} holds no data, in itself or in a subfolder; the kinds that can be read are {_KINDS}")
    _warn_of_the_rest(path, entries, list(classes), warn)
    found: list[tuple[Path, FolderName | None]] = []
    for folder, files in classes.items():
        _warn_of_the_rest(path / folder.name, inside[folder], files, warn)
        label = FolderName(folder.name)
        found += [(Path(file.path), label) for file in _in_order(files)]
    return found


def _own_files(entries: Entries) -> Entries:
    files = [entry for entry in entries if not entry.is_dir()]
    for suffixes in _PREFERRED:
        if found := [file for file in files if file.name.lower().endswith(suffixes)]:
            return found
    return []


def _warn_of_the_rest(folder: Path, entries: Entries, read: Entries, warn: Callable[[str], None]) -> None:
    known = set(read)
    skipped = _in_order([entry for entry in entries if entry not in known and not _is_note(entry)])
    if skipped:
        named = ", ".join(entry.name + "/" * entry.is_dir() for entry in skipped[:_MOST_NAMED])
        more = f" and {len(skipped) - _MOST_NAMED} more" * (len(skipped) > _MOST_NAMED)
        warn(f"{folder} also holds {named}{more}; those are not read")


def _entries(folder: Path, top: Path, room: int) -> Entries:
    visible = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] != "." and entry.name != "__pycache__":
                visible.append(entry)
            if len(visible) > room:
                raise DataError(f"{top} holds more than {MOST_SAMPLES:,} files, which is the limit; give a part of it")
    return visible


def _in_order(entries: Entries) -> Entries:
    """In the order that people count in, 2 before 10, since labels that are given apart are matched by position."""
    by_name = sorted(entries, key=lambda entry: entry.name)
    return natsort.natsorted(by_name, key=lambda entry: os.path.splitext(entry.name)[0])


def _is_note(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().startswith(("readme", "license", "licence")) and not entry.is_dir()
