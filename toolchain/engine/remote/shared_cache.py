"""Finds records in a shared cache, brings their files into the local store, and publishes ours."""

import contextlib
import functools
import os
import random
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from msgspec import UNSET
from msgspec.structs import replace

from toolchain.engine import files
from toolchain.engine.cache.action import Record
from toolchain.engine.cache.digests import digest_bytes, digest_lines
from toolchain.engine.cache.store import DamagedBlobError, Store
from toolchain.engine.graph.step import Step, declared_name
from toolchain.engine.observe.probes import Probes, names_data
from toolchain.engine.remote import action_result
from toolchain.engine.remote.action_result import Manifest, RefusedError, variant_key
from toolchain.engine.remote.transfers import transfers_to
from toolchain.spec.remote import Remote
from toolchain.spec.sizes import format_size

_MOST_FETCHES_AT_ONCE = 32
_SECONDS_FOR_EACH_THREAD = 0.002
_UPLOADS_AT_ONCE = 8
_MOST_OTHER_QUESTIONS = 7


class SharedCache:
    def __init__(self, remote: Remote, store: Store) -> None:
        self.remote = remote
        self._transfers = transfers_to(remote)
        self._store = store
        # An empty file for each record, dated when it was last seen there, so a run with nothing to do asks nothing.
        self._marks = f"{store.shared_marks}/{digest_lines([remote.location, str(remote.share_samples)])[:16]}"
        self._trusted: dict[str, Manifest] = {}
        self._has_evicted = False
        self._sizes: dict[str, int] = {}
        self._damaged: set[str] = set()
        self._pool = ThreadPoolExecutor(_UPLOADS_AT_ONCE)
        self._uploads: dict[str, Future[None]] = {}

    @property
    def at_once(self) -> int:
        """Threads hide the wait for a distant server, but with a near one they only fight over the interpreter."""
        return 2 + int(min(self._transfers.quickest / _SECONDS_FOR_EACH_THREAD, _MOST_FETCHES_AT_ONCE - 2))

    def find(self, key: str, probes: Probes) -> Record | None:
        if (newest := self._manifest(key, key)) is None:
            return None
        if probes.hold(newest.record.observed):
            return newest.record
        for questions in (list(newest.record.observed), *newest.other_questions[:_MOST_OTHER_QUESTIONS]):
            today = {question: probes.answer(question) for question in questions}
            if (other := self._manifest(key, variant_key(key, today))) and other.record.observed == today:
                return other.record
        return None

    def download(self, digest: str) -> bool:
        """Whether the local store holds it afterwards."""
        if self._store.holds(digest):
            return True
        if digest in self._damaged:
            return False
        limit = self._sizes.get(digest, self.remote.max_file_size)
        try:
            return bool(self._transfers.receive(f"cas/{digest}", limit, functools.partial(self._store.receive, digest)))
        except (DamagedBlobError, RefusedError) as error:
            self._damaged.add(digest)
            self.refuse(str(error) if isinstance(error, RefusedError) else "a file with the wrong digest")
            return False

    def refuse(self, what: str) -> None:
        self._transfers.warn("content", f"sent {what}. All such is refused, and built here")

    def note_present(self, key: str, record: Record) -> None:
        with contextlib.suppress(OSError):  # Only speed depends on it.
            os.close(files.create(mark := f"{self._marks}/{variant_key(key, record.observed)}"))
            os.utime(mark)

    def publish(self, step: Step, key: str, record: Record, *, is_new: bool) -> None:
        """Uploads in the background. A record from an earlier run goes too, unless it was seen there lately."""
        name = variant_key(key, record.observed)
        if not self._transfers.takes_writes or (name in self._uploads and not is_new):
            return
        if (manifest := self._offered(step, key, record)) is None:
            return
        try:
            age = None if is_new else time.time() - os.stat(f"{self._marks}/{name}").st_mtime
        except OSError:
            age = None
        if age is not None and 0 <= age < self.remote.recheck_after:
            self._trusted[name] = manifest
        else:
            self._uploads[name] = self._pool.submit(self._upload if age is None else self._upload_if_gone, manifest)

    def flush(self) -> None:
        """Waits for the uploads. If the cache turns out to have evicted some of our records, all are looked for."""
        wait(self._uploads.values())
        trusted, self._trusted = list(self._trusted.values()), {}
        # A run with nothing to do never talks to a server, but any other may as well ask about a few records.
        if trusted and (self._transfers.was_used or not self.remote.is_server):
            sample = random.sample(trusted, min(len(trusted), _UPLOADS_AT_ONCE))
            list(self._pool.map(self._upload_if_gone, sample))
            if self._has_evicted:
                list(self._pool.map(self._upload_if_gone, trusted))
        for upload in list(self._uploads.values()):
            upload.result()

    def _offered(self, step: Step, key: str, record: Record) -> Manifest | None:
        """What may leave this machine of a step's record."""
        if self.remote.share_samples:
            return Manifest(key, record)
        if record.is_private and any(map(names_data, record.observed.items())):
            return None
        if step.shareable is None:
            # A user's code may print any data that its file loads, also that of another case.
            return Manifest(key, replace(record, log=None) if step.rule.observed else record)
        if step.rule.observed:  # The record has the name and the digest of each file of samples.
            return None
        withheld = sorted(name for name in record.outputs if declared_name(name) not in step.shareable)
        return Manifest(key, replace(record, log=None), withheld=withheld or UNSET)

    def _upload_if_gone(self, offered: Manifest) -> None:
        name = variant_key(offered.key, offered.record.observed)
        if all(map(self._transfers.has, (f"ac/{name}", *(f"cas/{digest}" for digest in offered.uploaded.blobs)))):
            self.note_present(offered.key, offered.record)
        else:
            self._has_evicted = True
            self._upload(offered)

    def _manifest(self, key: str, address: str) -> Manifest | None:
        try:
            if (data := self._transfers.receive(f"ac/{address}", action_result.LARGEST_RECORD, b"".join)) is None:
                return None
            listed = action_result.decode(data)
            if (largest := max(listed.sizes.values())) > self.remote.max_file_size:
                raise RefusedError(f"a record with a file of {format_size(largest)}, which is past max_file_size")
            if (manifest := listed.plain_manifest(key)) is None:
                limit = min(listed.sizes[listed.manifest], action_result.LARGEST_MANIFEST)
                if (data := self._transfers.receive(f"cas/{listed.manifest}", limit, b"".join)) is None:
                    return None
                if digest_bytes(data) != listed.manifest:
                    raise RefusedError("a file with the wrong digest")
                manifest = listed.checked_manifest(key, data)
        except RefusedError as error:
            self.refuse(str(error))
            return None
        self._sizes |= listed.sizes
        return manifest

    def _upload(self, offered: Manifest) -> None:
        """The record goes last, so whoever finds it finds its files."""
        key, record, uploaded = offered.key, offered.record, offered.uploaded
        if not self._transfers.takes_writes or not all(map(self._store.holds, uploaded.blobs)):
            return
        with contextlib.suppress(OSError):  # `gc` may take a blob from under us.
            sizes = {digest: os.path.getsize(self._store.blob_path(digest)) for digest in uploaded.blobs}
            if max(sizes.values(), default=0) > self.remote.max_file_size:
                return
            if not all(self._send_blob(digest, size) for digest, size in sizes.items()):
                return
            manifest = replace(offered, other_questions=self._other_questions(key, record)).encode()
            digest = digest_bytes(manifest)
            result = action_result.encode(uploaded, digest, sizes | {digest: len(manifest)})
            texts = {f"cas/{digest}": manifest, f"ac/{variant_key(key, record.observed)}": result, f"ac/{key}": result}
            if all(self._transfers.send(path, [text].copy, len(text)) for path, text in texts.items()):
                self.note_present(key, record)

    def _send_blob(self, digest: str, size: int) -> bool:
        chunks = functools.partial(files.chunks_of, self._store.blob_path(digest))
        return self._transfers.send(f"cas/{digest}", chunks, size, unless_there=digest not in self._damaged)

    def _other_questions(self, key: str, record: Record) -> list[list[str]]:
        if not record.observed or (earlier := self._manifest(key, key)) is None:
            return []
        asked = (sorted(earlier.record.observed), *earlier.other_questions)
        return [questions for questions in asked if questions != sorted(record.observed)][:_MOST_OTHER_QUESTIONS]
