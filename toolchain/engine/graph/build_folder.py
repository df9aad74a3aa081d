"""The copies of outputs that people see. A file there is current or absent, never left over from an older build.

Beside each step's files lies a stamp that lists them. It saves reading them again; it never decides staleness.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.action import Record
from toolchain.engine.cache.digests import digest_bytes, signature
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.step import Step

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

    def log_name(self, step: Step) -> str:
        return f"{step.label}.log"

    def shows(self, step: Step, record: Record) -> bool:
        return self._intact(step.folder, self.stamp(step.folder, step.label), self.wanted(step, record))

    def show(self, step: Step, key: str, record: Record) -> None:
        """Raises DamagedBlobError when a file has to be copied and the store no longer has it."""
        label, wanted, version = step.label, self.wanted(step, record), Version(key, record.observed)
        stamp = self.stamp(step.folder, label)
        if stamp.current == version and self._intact(step.folder, stamp, wanted):
            return
        with self._locked():
            stamp = self.stamp(step.folder, label)
            changed = {name for name, (digest, _) in stamp.files.items() if wanted.get(name) != digest}
            if changed - {self.log_name(step)}:
                self._withdraw(step.folder, step.stage.supersedes)
            self._remove(step.folder, stamp.files.keys() - wanted.keys())
            written = {name: self._copy(step.folder, name, digest, stamp) for name, digest in wanted.items()}
            previous = stamp.previous if stamp.current == version else stamp.current
            self._write_stamp(step.folder, label, Stamp(current=version, previous=previous, files=written))

    def show_failure(self, step: Step, log: bytes) -> None:
        with self._locked():
            last_success = self.stamp(step.folder, step.label)
            self._withdraw(step.folder, (step.label, *step.stage.supersedes))
            self._write(step.folder, step.label, {self.log_name(step): log}, last_success)

    def show_text(self, folder: str, label: str, texts: dict[str, bytes]) -> None:
        """For files that are derived from outputs each time and are not cached themselves."""
        stamp = self.stamp(folder, label)
        if not self._intact(folder, stamp, {name: digest_bytes(data) for name, data in texts.items()}):
            with self._locked():
                self._remove(folder, stamp.files.keys() - texts.keys())
                self._write(folder, label, texts, Stamp())

    def withdraw(self, folder: str, labels: Sequence[str]) -> None:
        if os.path.isdir(f"{self.root}/{folder}"):
            with self._locked():
                self._withdraw(folder, labels)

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
            for name in names:
                if name.endswith(_STAMP_SUFFIX):
                    yield os.path.relpath(path, self.root), name[1 : -len(_STAMP_SUFFIX)]

    def wanted(self, step: Step, record: Record) -> dict[str, str]:
        """The digest of each file that the step shows."""
        stage, outputs = step.stage, record.outputs.items()
        if stage.shown_in:
            wanted = {f"{stage.shown_in}/{name}": digest for name, digest in outputs if name != stage.report}
        else:
            wanted = {name: digest for name, digest in outputs if name.endswith(stage.shown)}
        if record.log:
            wanted[self.log_name(step)] = record.log
        return wanted

    def _intact(self, folder: str, stamp: Stamp, wanted: dict[str, str]) -> bool:
        return len(stamp.files) == len(wanted) and all(
            stamp.files.get(name) == (digest, _signature(f"{self.root}/{folder}/{name}"))
            for name, digest in wanted.items()
        )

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
        """A stamp is a file like any other, so what it names may lie anywhere."""
        return [f"{self.root}/{folder}/{name}" for name in names if ".." not in name.split("/")]

    def _remove(self, folder: str, names: Iterable[str]) -> None:
        for path in self._paths(folder, names):
            files.remove(path)
            with contextlib.suppress(OSError):  # It goes only when empty, and a step's own folder holds its stamp.
                os.rmdir(os.path.dirname(path))

    def _withdraw(self, folder: str, labels: Sequence[str]) -> None:
        for below, label in self._stamped(folder) if labels else ():
            if label in labels and (stamp := self.stamp(below, label)).files:
                self._remove(below, stamp.files)
                # The versions stay, so that `explain` can still say what changed.
                with contextlib.suppress(OSError):
                    self._write_stamp(below, label, msgspec.structs.replace(stamp, files={}))

    def _stamp_path(self, folder: str, label: str) -> str:
        return f"{self.root}/{folder}/.{label}{_STAMP_SUFFIX}"

    def _write_stamp(self, folder: str, label: str, stamp: Stamp) -> None:
        files.write(self._stamp_path(folder, label), msgspec.json.encode(stamp))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._among_threads, files.locked(f"{self.root}/.lock"):
            yield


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
