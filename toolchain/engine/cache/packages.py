"""The identity of installed Python packages, found without importing them."""

import functools
import itertools
import os
import site
import sys
import time
from collections.abc import Container, Iterable
from importlib.machinery import PathFinder

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.digests import Memo, digest_lines, files_at

ABSENT = "absent"
_PARSER = os.path.join(os.path.dirname(__file__), "functions.py")
_BITS = bytes.maketrans(b"01", b"\0\1")


class FolderCode(msgspec.Struct, frozen=True):
    """The files that lie directly in a folder, as functions.py divides them."""

    rest: str
    keys: list[str]
    bodies: list[str]

    def mask_of(self, keys: Container[str]) -> str:
        """One bit for each function, in hexadecimal."""
        return format(int("0" + "".join(["01"[key in keys] for key in reversed(self.keys)]), 2), "x")

    def digest(self, mask: str) -> str:
        bits = format(int(mask, 16), "b")[::-1].encode().translate(_BITS)
        return digest_lines([self.rest, *itertools.compress(self.bodies, bits)])


@functools.cache
def installed_folders() -> tuple[str, ...]:
    """The standard library and site-packages, each with a closing slash."""
    library = os.path.dirname(os.__file__)
    folders = [library, os.path.join(os.path.dirname(library), "python{}{}.zip".format(*sys.version_info))]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    folders += [entry for entry in sys.path if os.path.basename(entry) in ("site-packages", "dist-packages")]
    return tuple({os.path.join(form, "") for folder in folders for form in (folder, os.path.realpath(folder))})


def is_installed(path: str) -> bool:
    return (path + "/").startswith(installed_folders())


def place_in_site_packages(path: str) -> tuple[str, str] | None:
    """The installed package that holds a file, and the file's path in it."""
    for folder in installed_folders():
        if folder.endswith("-packages/") and path.startswith(folder):
            package, _, part = path[len(folder) :].partition("/")
            return (package, part) if part and package.isidentifier() else None
    return None


class Packages:
    """A wheel is identified by its RECORD, and a package that lies anywhere else by its source.

    `watched` names packages that people edit in place. Only their RECORD identifies them, and each record depends on
    the parts that its action used.
    """

    def __init__(self, memo: Memo, watched: Iterable[str], search_path: list[str] | None = None) -> None:
        self.search_path = search_path or _search_path()
        self._memo = memo
        self.watched = tuple(watched)
        self.known_parts: dict[str, str] = {}
        """The digests that `part` has found. Another process of the same build may take them over."""
        self.code = functools.cache(self._code)
        self.digest_of_code = functools.cache(lambda name, folder, mask: self.code(name, folder).digest(mask))
        self._locations = functools.cache(functools.partial(_locations, self.search_path))
        self._tree = functools.cache(memo.tree)
        self.opened_at_ns = time.time_ns()

    @functools.cached_property
    def wheels(self) -> dict[str, str]:
        """For each top-level package, the version and content of the wheels that provide it."""
        stats = [
            (entry.path, entry.stat())
            for folder in filter(os.path.isdir, self.search_path)
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name)
            if entry.name.endswith(".dist-info")
        ]
        index = self._memo.recall(f"wheels {sys.prefix}", stats, lambda: _index_wheels(path for path, _ in stats))
        return msgspec.json.decode(index, type=dict[str, str])

    def identity(self, name: str) -> str:
        return self.wheels.get(name, ABSENT) if name in self.watched else self.whole_identity(name)

    def whole_identity(self, name: str) -> str:
        """For a watched package it takes the source of every part, which is slow."""
        wheel, sources = self.wheels.get(name, ABSENT), self.source_paths(name)
        return f"{wheel} source {digest_lines(map(self._tree, sources))[:24]}" if sources else wheel

    def source_paths(self, name: str) -> list[str]:
        return [location for location in self._locations(name) if name in self.watched or not is_installed(location)]

    def part(self, name: str, part: str) -> str:
        """The digest of one file of a package, or of the files that lie directly in one of its folders."""
        if (path := f"{name}/{part}") not in self.known_parts:
            digests = dict.fromkeys(filter(None, map(self._memo.shallow, self._paths(name, part))))
            self.known_parts[path] = " ".join(digests) or ABSENT
        return self.known_parts[path]

    def _code(self, name: str, folder: str) -> FolderCode:
        stats = [entry for path in self._paths(name, folder) for entry in files_at(path)]

        def parse() -> bytes:
            from toolchain.engine.cache.functions import key_of, parsed

            named = [(f"{name}/{folder}/{os.path.basename(path)}", files.read(path) or b"") for path, _ in stats]
            found = [(file, parsed(file, source)) for file, source in named]
            keys = [key_of(file, number) for file, one in found for number in range(len(one.bodies))]
            rest = digest_lines(f"{file} {one.rest}" for file, one in found)
            return msgspec.json.encode(FolderCode(rest, keys, [body for _, one in found for body in one.bodies]))

        label = f"functions {sys.version} {self._paths(name, folder)}"
        stored = self._memo.recall(label, [*stats, (_PARSER, os.stat(_PARSER))], parse)
        return msgspec.json.decode(stored, type=FolderCode)

    def changed_files(self, name: str, parts: Iterable[str], since_ns: int) -> list[str]:
        found = (entry for part in parts for path in self._paths(name, part) for entry in files_at(path))
        return sorted({path for path, status in found if status.st_ctime_ns > since_ns})

    def whole_path(self, path: str) -> str:
        """For a path that starts with the name of a package. It stays as it is if there is no such file."""
        return next(map(os.path.realpath, filter(os.path.isfile, self._paths(*path.partition("/")[::2]))), path)

    def _paths(self, name: str, part: str) -> list[str]:
        return [os.path.normpath(f"{location}/{part}") for location in dict.fromkeys(self._locations(name))]


def _search_path() -> list[str]:
    """The path that a fork server starts with: without what doit, pytest or a library has added to ours."""
    given = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    standard = itertools.dropwhile(lambda entry: not is_installed(entry), sys.path)
    return list(dict.fromkeys((*given, *(entry for entry in standard if "-packages/" not in entry))))


def _locations(search_path: list[str], name: str) -> list[str]:
    specs = (finder.find_spec(name, search_path if finder is PathFinder else None) for finder in sys.meta_path)
    spec = next(filter(None, specs), None)
    if spec is None:
        return []
    return list(spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else []))


def _index_wheels(dist_infos: Iterable[str]) -> bytes:
    index: dict[str, list[str]] = {}
    for folder in dist_infos:
        record = (files.read(os.path.join(folder, "RECORD")) or b"").decode(errors="replace")
        # What an installer adds (scripts, bytecode, its own name) differs between machines with equal packages.
        lines = sorted(
            line
            for line in record.splitlines()
            if not line.startswith("../") and ".dist-info/" not in line and ".pyc," not in line
        )
        version = os.path.basename(folder).removesuffix(".dist-info").rpartition("-")[2]
        identity = f"{version} {digest_lines(lines)[:24]}"
        for package in {line.partition("/")[0].partition(".")[0] for line in lines}:
            index.setdefault(package, []).append(identity)
    return msgspec.json.encode({package: ", ".join(found) for package, found in index.items()}, order="sorted")
