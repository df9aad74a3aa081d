"""The copies of outputs that people see. A file there is current or absent, never left over from an older build.

Beside each task's files lies a stamp that lists them. It saves reading them again; it never decides staleness.
Only a file that its stamp vouches for is deleted. Any other that stands where an output belongs is set aside.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path, PurePath

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.action import Record
from toolchain.engine.cache.digests import digest_bytes, digest_file, digest_lines, signature, signature_numbers
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.step import declared_name
from toolchain.engine.graph.task import Layout, Task
from toolchain.engine.warnings import warn_once

_STAMP_SUFFIX = ".stamp"


class Version(msgspec.Struct, frozen=True):
    key: str
    observed: dict[str, str]


class Stamp(msgspec.Struct):
    format: int = 1
    current: Version | None = None
    previous: Version | None = None
    files: dict[str, tuple[str, str]] = {}
    """For each name, its digest and the signature that it had when it was written."""
    made: str = ""
    """A digest of the outputs that later tasks were made from."""
    folder: str | None = None
    """Where it was written, so that a copy of the folder is not taken for ours. Older releases left this out."""


_decode_stamp = msgspec.json.Decoder(Stamp).decode


class BuildFolder:
    def __init__(self, root: str, store: Store, is_reserved: Callable[[str], bool] = lambda path: True) -> None:
        """`is_reserved` tells whether some task would put a file or a stamp at a path below the root."""
        self.root = root
        self._store = store
        self._is_reserved = is_reserved
        # Threads that queued at the file would all wake, and make it anew, each time that it is released.
        self._among_threads = threading.Lock()

    def stamp(self, folder: str, label: str) -> Stamp:
        stamp = self._read_stamp(folder, label)
        return stamp if stamp.folder in (folder, None) else Stamp()

    def shows(self, task: Task, record: Record) -> bool:
        if task.layout is None:
            return True
        return self._intact(task.folder, self.stamp(task.folder, task.layout.label), task.layout.files(record))

    def files_of(self, task: Task) -> list[str]:
        """The paths, from the root, of what the task shows now."""
        names = self.stamp(task.folder, task.layout.label).files if task.layout else ()
        return [f"{task.folder}/{name}" for name in names]

    def signatures(self, task: Task, key: str, record: Record) -> dict[str, str] | None:
        """If the task shows this very record, the state of each of its files on which that rests."""
        if (layout := task.layout) is None:
            return {}
        folder, name = task.folder, f".{layout.label}{_STAMP_SUFFIX}"
        found = {name: _signature(self._stamp_path(folder, layout.label))} | dict.fromkeys(layout.excludes, "")
        stamp = self.stamp(folder, layout.label)
        if (stamp.current, stamp.made) != (Version(key, record.observed), _made(layout, record)):
            return None
        if self._has_strays(folder, layout) or not self._intact(folder, stamp, layout.files(record)):
            return None
        return found | {name: sealed for name, (_, sealed) in stamp.files.items()}

    def is_untouched(self, folder: str, signatures: dict[str, tuple[int, ...]]) -> bool:
        """A file that must be absent has no numbers."""
        for name, numbers in signatures.items():
            try:
                found = signature_numbers(os.stat(f"{self.root}/{folder}/{name}"))
            except OSError:
                found = ()
            if found != numbers:
                return False
        return True

    def show(self, task: Task, key: str, record: Record) -> None:
        """Raises DamagedBlobError when a file has to be copied and the store no longer has it."""
        if (layout := task.layout) is None or self.signatures(task, key, record) is not None:
            return
        folder, wanted, version = task.folder, layout.files(record), Version(key, record.observed)
        made, has_strays = _made(layout, record), self._has_strays(folder, layout)
        with self._locked():
            stamp = self.stamp(folder, layout.label)
            if stamp.made != made or has_strays:
                if stamp.made:  # If we are killed from here on, the folder must not pass for the older version.
                    self._write_stamp(folder, layout.label, msgspec.structs.replace(stamp, made=""))
                self._withdraw(folder, layout.outdates)
                self._set_strays_aside(folder, layout, {*wanted, *stamp.files})
            self._remove(folder, stamp.files.keys() - wanted.keys(), stamp)
            written = {name: self._copy(folder, name, digest, stamp) for name, digest in wanted.items()}
            previous = stamp.previous if stamp.current == version else stamp.current
            self._write_stamp(folder, layout.label, Stamp(current=version, previous=previous, files=written, made=made))

    def show_failure(self, task: Task, log: bytes) -> None:
        if layout := task.layout:
            with self._locked():
                last_success = self.stamp(task.folder, layout.label)
                self._withdraw(task.folder, {layout.label, *layout.outdates})
                self._set_strays_aside(task.folder, layout, ())
                stamp = msgspec.structs.replace(last_success, made="")
                self._write(task.folder, layout.label, {layout.log_name: log}, stamp)

    def show_text(self, folder: str, label: str, texts: dict[str, bytes]) -> None:
        """Shows files that are derived from outputs in each run, and are not cached themselves."""
        wanted = {name: digest_bytes(data) for name, data in texts.items()}
        if not self._intact(folder, self.stamp(folder, label), wanted):
            with self._locked():
                stamp = self.stamp(folder, label)
                self._remove(folder, stamp.files.keys() - texts.keys(), stamp)
                self._write(folder, label, texts, Stamp(files=stamp.files))

    def withdraw(self, folder: str, outdated: Collection[str]) -> None:
        """Removes files from a folder and below. `outdated` is as `Layout.outdates`."""
        if os.path.isdir(f"{self.root}/{folder}"):
            with self._locked():
                self._withdraw(folder, outdated)

    def clean(self, folder: str) -> list[str]:
        """Removes what we wrote in a folder and below, and leaves whatever else people keep there."""
        removed = self.written_files(folder)
        for below, label, stamp in list(self._stamped(folder)):
            self._remove(below, stamp.files, stamp)
            files.remove(self._stamp_path(below, label))
        for path, _, _ in os.walk(f"{self.root}/{folder}", topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(path)
        return removed

    def written_files(self, folder: str) -> list[str]:
        return [
            path
            for below, label, stamp in self._stamped(folder)
            for path in (self._stamp_path(below, label), *self._paths(below, stamp.files))
        ]

    def stamps(self, folder: str) -> list[Stamp]:
        return [stamp for _, _, stamp in self._stamped(folder)]

    def _read_stamp(self, folder: str, label: str) -> Stamp:
        try:
            return _decode_stamp(files.read(self._stamp_path(folder, label)) or b"{}")
        except (msgspec.DecodeError, UnicodeDecodeError):
            return Stamp()

    def _stamped(self, folder: str, labels: Collection[str] | None = None) -> Iterator[tuple[str, str, Stamp]]:
        """Each stamp in a folder and below, with its folder and label. Stamps that people copied are left out."""
        for path, _, names in os.walk(f"{self.root}/{folder}"):
            below = os.path.relpath(path, self.root)
            for label in (label for label in _labels(names) if labels is None or label in labels):
                stamp = self._read_stamp(below, label)
                if stamp.folder == below or (stamp.folder is None and self._seems_ours(below, label, stamp)):
                    yield below, label, stamp

    def _seems_ours(self, folder: str, label: str, stamp: Stamp) -> bool:
        """For a stamp that names no folder: a task would write it there, or its files are the very ones written."""
        digests = {name: digest for name, (digest, _) in stamp.files.items()}
        return self._is_reserved(f"{folder}/.{label}{_STAMP_SUFFIX}") or self._intact(folder, stamp, digests)

    def _has_strays(self, folder: str, layout: Layout) -> bool:
        return any(map(os.path.lexists, self._paths(folder, layout.excludes)))

    def _intact(self, folder: str, stamp: Stamp, wanted: dict[str, str]) -> bool:
        found = {name: (digest, _signature(f"{self.root}/{folder}/{name}")) for name, digest in wanted.items()}
        return stamp.files == found

    def _copy(self, folder: str, name: str, digest: str, stamp: Stamp) -> tuple[str, str]:
        path = f"{self.root}/{folder}/{name}"
        if stamp.files.get(name) == (digest, _signature(path)):
            return stamp.files[name]
        self._keep_unless_ours(folder, name, stamp, digest)
        self._store.copy_out(digest, path)
        return digest, _seal(path)

    def _write(self, folder: str, label: str, texts: dict[str, bytes], stamp: Stamp) -> None:
        written = {}
        for name, data in texts.items():
            path, digest = f"{self.root}/{folder}/{name}", digest_bytes(data)
            self._keep_unless_ours(folder, name, stamp, digest)
            files.write(path, data)
            written[name] = (digest, _seal(path))
        self._write_stamp(folder, label, msgspec.structs.replace(stamp, files=written))

    def _paths(self, folder: str, names: Iterable[str]) -> list[str]:
        """Anyone can edit a stamp, so a name in it that leaves the folder is ignored."""
        return [f"{self.root}/{folder}/{name}" for name in names if ".." not in name.split("/")]

    def _remove(self, folder: str, names: Iterable[str], stamp: Stamp) -> None:
        for name in names:
            for path in self._paths(folder, [name]):
                self._keep_unless_ours(folder, name, stamp)
                files.remove(path)
                with contextlib.suppress(OSError):  # A folder goes only when empty, and a task's own holds its stamp.
                    for above in PurePath(name).parents:
                        os.rmdir(os.path.normpath(f"{self.root}/{folder}/{above}"))

    def _keep_unless_ours(self, folder: str, name: str, stamp: Stamp, replacement: str = "") -> None:
        """Renames a file that is about to go, unless it holds what its stamp says or what will take its place."""
        path, (digest, sealed) = f"{self.root}/{folder}/{name}", stamp.files.get(name, ("", ""))
        if not os.path.isfile(path) or _signature(path) == sealed or digest_file(path) in (digest, replacement):
            return
        kept = os.path.join(os.path.dirname(path), f".{os.path.basename(path)[:200]}.kept-{time.time_ns():x}")
        os.rename(path, kept)
        shown, kept = (os.path.relpath(each, os.path.dirname(self.root)) for each in (path, kept))
        warn_once(kept, f"{shown} is not as a build wrote it, and was in the way; it is kept as {kept}")

    def _withdraw(self, folder: str, outdated: Collection[str]) -> None:
        for below, label, stamp in self._stamped(folder, outdated) if outdated else ():
            if stamp.files:
                self._remove(below, stamp.files, stamp)
                # The versions stay, so that `explain` can still say what changed.
                with contextlib.suppress(OSError):
                    self._write_stamp(below, label, msgspec.structs.replace(stamp, files={}))

    def _set_strays_aside(self, folder: str, layout: Layout, accounted_for: Collection[str]) -> None:
        """An older output whose stamp was lost, as when hidden files are not copied, must not pass for a new one."""
        for path, subfolders, names in os.walk(f"{self.root}/{folder}"):
            below = os.path.relpath(path, self.root)
            strays = {name for name in names if declared_name(name) in layout.outdates}
            strays = {name for name in strays if self._is_reserved(f"{below}/{name}")}
            if below == folder:
                strays |= {name for name in names if declared_name(name) in layout.shows and name not in accounted_for}
            for name in subfolders:
                if f"{name}/" in layout.outdates and self._is_reserved(f"{below}/{name}/"):
                    strays |= set() if self.stamp(below, name).current else self._outputs_in(below, name)
            for label in _labels(names) if strays else ():
                strays -= self.stamp(below, label).files.keys()
            self._remove(below, strays, Stamp())
            if not layout.outdates:
                break

    def _outputs_in(self, folder: str, subfolder: str) -> set[str]:
        """The names in a task's subfolder are open, so its outputs can be told only by the cache's holding them."""
        found = (path for path in Path(self.root, folder, subfolder).rglob("[!.]*") if path.is_file())
        outputs = (path for path in found if self._store.holds(digest_file(str(path))))
        return {str(path.relative_to(Path(self.root, folder))) for path in outputs}

    def _stamp_path(self, folder: str, label: str) -> str:
        return f"{self.root}/{folder}/.{label}{_STAMP_SUFFIX}"

    def _write_stamp(self, folder: str, label: str, stamp: Stamp) -> None:
        path = self._stamp_path(folder, label)
        files.write(path, msgspec.json.encode(msgspec.structs.replace(stamp, folder=folder)))
        _seal(path)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._among_threads, files.locked(f"{self.root}/.lock"):
            yield


def _made(layout: Layout, record: Record) -> str:
    return digest_lines([" ".join(output) for output in record.outputs.items() if output[0] not in layout.unread])


def _labels(names: Iterable[str]) -> Iterator[str]:
    return (name[1 : -len(_STAMP_SUFFIX)] for name in names if name[0] == "." and name.endswith(_STAMP_SUFFIX))


def _signature(path: str) -> str:
    try:
        return signature(os.stat(path))
    except OSError:
        return ""


def _seal(path: str) -> str:
    """Sets a time finer than the kernel's tick, so that even a write in the same tick changes the signature."""
    now = time.time_ns()
    os.utime(path, ns=(now, now))
    return _signature(path)
