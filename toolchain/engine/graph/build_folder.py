"""The copies of outputs that people see. A file there is current or absent, never left over from an older build.

Beside each task's files lies a stamp that lists them. It saves reading them again; it never decides staleness.
"""

import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterable, Iterator

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.action import Record
from toolchain.engine.cache.digests import digest_bytes, digest_lines, signature
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.step import declared_name
from toolchain.engine.graph.task import Layout, Task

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


_decode_stamp = msgspec.json.Decoder(Stamp).decode


class BuildFolder:
    def __init__(self, root: str, store: Store) -> None:
        self.root = root
        self._store = store
        # Threads that queued at the file would all wake, and make it anew, each time that it is released.
        self._among_threads = threading.Lock()

    def stamp(self, folder: str, label: str) -> Stamp:
        try:
            return _decode_stamp(files.read(self._stamp_path(folder, label)) or b"{}")
        except (msgspec.DecodeError, UnicodeDecodeError):
            return Stamp()

    def shows(self, task: Task, record: Record) -> bool:
        if task.layout is None:
            return True
        return self._intact(task.folder, self.stamp(task.folder, task.layout.label), task.layout.files(record))

    def files_of(self, task: Task) -> list[str]:
        """The paths, from the root, of what the task shows now."""
        names = self.stamp(task.folder, task.layout.label).files if task.layout else ()
        return [f"{task.folder}/{name}" for name in names]

    def show(self, task: Task, key: str, record: Record) -> None:
        """Raises DamagedBlobError when a file has to be copied and the store no longer has it."""
        if (layout := task.layout) is None:
            return
        folder, wanted, version = task.folder, layout.files(record), Version(key, record.observed)
        made = digest_lines([" ".join(output) for output in record.outputs.items() if output[0] not in layout.unread])
        stamp = self.stamp(folder, layout.label)
        has_strays = layout.excludes and any(os.path.lexists(path) for path in self._paths(folder, layout.excludes))
        if (stamp.current, stamp.made) == (version, made) and not has_strays and self._intact(folder, stamp, wanted):
            return
        with self._locked():
            stamp = self.stamp(folder, layout.label)
            unwanted = set(stamp.files)
            if stamp.made != made or has_strays:
                # If we are killed from here on, the next build must not take the folder for the older version.
                files.remove(self._stamp_path(folder, layout.label))
                self._withdraw(folder, layout.outdates)
                unwanted |= self._left_over(folder, layout)
            self._remove(folder, unwanted - wanted.keys())
            written = {name: self._copy(folder, name, digest, stamp) for name, digest in wanted.items()}
            previous = stamp.previous if stamp.current == version else stamp.current
            self._write_stamp(folder, layout.label, Stamp(current=version, previous=previous, files=written, made=made))

    def show_failure(self, task: Task, log: bytes) -> None:
        if layout := task.layout:
            with self._locked():
                last_success = self.stamp(task.folder, layout.label)
                self._withdraw(task.folder, {layout.label, *layout.outdates})
                self._remove(task.folder, self._left_over(task.folder, layout))
                stamp = msgspec.structs.replace(last_success, made="")
                self._write(task.folder, layout.label, {layout.log_name: log}, stamp)

    def show_text(self, folder: str, label: str, texts: dict[str, bytes]) -> None:
        """Shows files that are derived from outputs in each run, and are not cached themselves."""
        stamp = self.stamp(folder, label)
        if not self._intact(folder, stamp, {name: digest_bytes(data) for name, data in texts.items()}):
            with self._locked():
                self._remove(folder, stamp.files.keys() - texts.keys())
                self._write(folder, label, texts, Stamp())

    def withdraw(self, folder: str, outdated: Collection[str]) -> None:
        """Removes files from a folder and below. `outdated` is as `Layout.outdates`."""
        if os.path.isdir(f"{self.root}/{folder}"):
            with self._locked():
                self._withdraw(folder, outdated)

    def clean(self, folder: str) -> list[str]:
        """Removes what we wrote in a folder and below, and leaves whatever else people keep there."""
        removed = self.written_files(folder)
        for path in removed:
            files.remove(path)
        for path, _, _ in os.walk(f"{self.root}/{folder}", topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(path)
        return removed

    def written_files(self, folder: str) -> list[str]:
        return [
            path
            for below, label in self._stamped(folder)
            for path in (self._stamp_path(below, label), *self._paths(below, self.stamp(below, label).files))
        ]

    def stamps(self, folder: str) -> list[Stamp]:
        return [self.stamp(below, label) for below, label in self._stamped(folder)]

    def _stamped(self, folder: str) -> Iterator[tuple[str, str]]:
        """The folder and label of every stamp in a folder and below."""
        for path, _, names in os.walk(f"{self.root}/{folder}"):
            yield from ((os.path.relpath(path, self.root), label) for label in _labels(names))

    def _intact(self, folder: str, stamp: Stamp, wanted: dict[str, str]) -> bool:
        found = {name: (digest, _signature(f"{self.root}/{folder}/{name}")) for name, digest in wanted.items()}
        return stamp.files == found

    def _copy(self, folder: str, name: str, digest: str, stamp: Stamp) -> tuple[str, str]:
        path = f"{self.root}/{folder}/{name}"
        if stamp.files.get(name) == (digest, _signature(path)):
            return stamp.files[name]
        self._store.copy_out(digest, path)
        return digest, _seal(path)

    def _write(self, folder: str, label: str, texts: dict[str, bytes], stamp: Stamp) -> None:
        written = {}
        for name, data in texts.items():
            path = f"{self.root}/{folder}/{name}"
            files.write(path, data)
            written[name] = (digest_bytes(data), _seal(path))
        self._write_stamp(folder, label, msgspec.structs.replace(stamp, files=written))

    def _paths(self, folder: str, names: Iterable[str]) -> list[str]:
        """Anyone can edit a stamp, so a name in it that leaves the folder is ignored."""
        return [f"{self.root}/{folder}/{name}" for name in names if ".." not in name.split("/")]

    def _remove(self, folder: str, names: Iterable[str]) -> None:
        for path in self._paths(folder, names):
            files.remove(path)
            with contextlib.suppress(OSError):  # It goes only when empty, and a task's own folder holds its stamp.
                os.rmdir(os.path.dirname(path))

    def _withdraw(self, folder: str, outdated: Collection[str]) -> None:
        """It goes by names as well as by stamps, since a stamp may be lost, as when hidden files are not copied."""
        for path, subfolders, names in os.walk(f"{self.root}/{folder}") if outdated else ():
            below, labels = os.path.relpath(path, self.root), list(_labels(names))
            for label in labels:
                if label in outdated and (stamp := self.stamp(below, label)).files:
                    self._remove(below, stamp.files)
                    # The versions stay, so that `explain` can still say what changed.
                    with contextlib.suppress(OSError):
                        self._write_stamp(below, label, msgspec.structs.replace(stamp, files={}))
            self._remove(below, (name for name in names if declared_name(name) in outdated))
            parent, label = os.path.split(below)
            if f"{label}/" in outdated and not (subfolders or labels or self.stamp(parent, label).current):
                self._remove(below, names)

    def _left_over(self, folder: str, layout: Layout) -> set[str]:
        """The files in a task's folder that it could have shown, whatever its stamp says."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return {name for name in os.listdir(f"{self.root}/{folder}") if declared_name(name) in layout.shows}
        return set()

    def _stamp_path(self, folder: str, label: str) -> str:
        return f"{self.root}/{folder}/.{label}{_STAMP_SUFFIX}"

    def _write_stamp(self, folder: str, label: str, stamp: Stamp) -> None:
        files.write(self._stamp_path(folder, label), msgspec.json.encode(stamp))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._among_threads, files.locked(f"{self.root}/.lock"):
            yield


def _labels(names: Iterable[str]) -> Iterator[str]:
    return (name[1 : -len(_STAMP_SUFFIX)] for name in names if name.endswith(_STAMP_SUFFIX))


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
