"""The local cache: blobs by digest, and records by action key.

Nothing in it is trusted. Every blob is verified as it is read, and whatever is damaged counts as absent, so no
write needs fsync and any process may be killed at any moment.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.action import Action, Record
from toolchain.engine.cache.digests import Memo, digest_bytes, digest_file

FORMAT = "v1"
_RECORDS_PER_KEY = 8
_SEAL_LENGTH = 64


class Entry(msgspec.Struct):
    action: msgspec.Raw
    records: list[Record]
    """The newest first. There are several when the action has met different files or environments."""


class DamagedBlobError(Exception):
    pass


_decode_entry = msgspec.json.Decoder(Entry).decode


def default_location() -> str:
    """The folder of the user's cache, which is made if need be and closed to others, since it holds their data."""
    if chosen := os.environ.get("LOWERIT_CACHE"):
        location = os.path.abspath(os.path.expanduser(chosen))
    else:
        import platformdirs

        location = platformdirs.user_cache_dir("lowerit")
    # A read-only cache still serves, and the first write to one that cannot be made says why.
    with contextlib.suppress(OSError):
        os.makedirs(root := f"{location}/{FORMAT}", 0o700, exist_ok=True)
        # A folder that holds other things too, such as /tmp, is not ours to close.
        for folder in (root, location) if os.listdir(location) == [FORMAT] else (root,):
            if (status := os.stat(folder)).st_mode & 0o077 and status.st_uid == os.getuid():
                os.chmod(folder, status.st_mode & 0o700)
    return location


class Store:
    def __init__(self, location: str) -> None:
        self.location = location
        self.root = os.path.join(location, FORMAT)
        self.memo = Memo(f"{self.root}/memo")
        self.shared_marks = f"{self.root}/shared"

    def blob_path(self, digest: str) -> str:
        return f"{self.root}/cas/{digest[:2]}/{digest}"

    def entry_path(self, key: str) -> str:
        return f"{self.root}/ac/{key[:2]}/{key}"

    def entry(self, key: str) -> Entry | None:
        return _unsealed(key, files.read(self.entry_path(key)) or b"")

    def seal_if_newest(self, key: str, record: Record) -> bytes | None:
        """No other content of the entry has this seal. An older record has none, since a newer may come to apply."""
        entry = _unsealed(key, sealed := files.read(self.entry_path(key)) or b"")
        return sealed[:_SEAL_LENGTH] if entry and entry.records[0] == record else None

    def use_if_sealed(self, key: str, seal: bytes) -> bool:
        """Marks the entry as used, if it has this seal."""
        try:
            descriptor = os.open(self.entry_path(key), os.O_RDONLY)
            try:
                if is_sealed := os.read(descriptor, _SEAL_LENGTH) == seal:
                    os.utime(descriptor)
                return is_sealed
            finally:
                os.close(descriptor)
        except OSError:
            return False

    def remember(self, action: Action, record: Record) -> None:
        key = action.key()
        earlier = entry.records if (entry := self.entry(key)) else []
        records = [record, *(other for other in earlier if other.observed != record.observed)]
        body = msgspec.json.encode({"action": action, "records": records[:_RECORDS_PER_KEY]})
        files.write(self.entry_path(key), _seal(key, body) + body)

    def mark_used(self, key: str) -> None:
        with contextlib.suppress(OSError):  # A read-only cache still serves.
            os.utime(self.entry_path(key))

    def forget(self, key: str) -> None:
        files.remove(self.entry_path(key))

    def put(self, data: bytes) -> str:
        digest = digest_bytes(data)
        if not self.holds(digest):
            files.write(self.blob_path(digest), data)
        return digest

    def take(self, path: str) -> str:
        """Moves a file from a scratch folder into the store."""
        digest = digest_file(path)
        os.makedirs(os.path.dirname(self.blob_path(digest)), exist_ok=True)
        os.replace(path, self.blob_path(digest))
        return digest

    def holds(self, digest: str) -> bool:
        try:
            return digest_file(self.blob_path(digest)) == digest
        except FileNotFoundError:
            return False

    def read(self, digest: str) -> bytes:
        data = files.read(self.blob_path(digest))
        if data is None or digest_bytes(data) != digest:
            raise DamagedBlobError(digest)
        return data

    def copy_out(self, digest: str, destination: str) -> None:
        """The blob is copied, because an edit made through a hard link would damage the store."""
        if not os.path.isfile(self.blob_path(digest)):
            raise DamagedBlobError(digest)
        _write_verified(destination, digest, files.chunks_of(self.blob_path(digest)))

    def receive(self, digest: str, chunks: Iterable[bytes]) -> str:
        _write_verified(self.blob_path(digest), digest, chunks)
        return digest

    def claim(self, key: str) -> contextlib.AbstractContextManager[None]:
        """Held while an action runs, so that others who want it wait and then find it cached."""
        return files.locked(f"{self.root}/locks/{key}")

    def scratch(self) -> contextlib.AbstractContextManager[str]:
        os.makedirs(f"{self.root}/tmp", exist_ok=True)
        return tempfile.TemporaryDirectory(dir=f"{self.root}/tmp", ignore_cleanup_errors=True)


def _write_verified(path: str, digest: str, chunks: Iterable[bytes]) -> None:
    with files.replacing(path) as file:
        written = hashlib.sha256()
        for chunk in chunks:
            written.update(chunk)
            file.write(chunk)
        if written.hexdigest() != digest:
            raise DamagedBlobError(digest)


def _unsealed(key: str, sealed: bytes) -> Entry | None:
    body = sealed[_SEAL_LENGTH:]
    return _decode_entry(body) if sealed[:_SEAL_LENGTH] == _seal(key, body) else None


def _seal(key: str, body: bytes) -> bytes:
    return digest_bytes(key.encode() + body).encode()
