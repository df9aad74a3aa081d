"""Shrinks the store to a size, least recently used first. Safe beside a build, which remakes what it loses."""

import contextlib
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from toolchain.engine.cache.store import Store

_ABANDONED_AFTER_SECONDS = 24 * 3600
_IN_FLIGHT_SECONDS = 60
_LONGEST_LEDGER = 1000
# The room that is left spares the next builds another survey.
_FULLNESS_AFTERWARDS = 0.8


class Collected(Struct):
    kept_actions: int = 0
    removed_actions: int = 0
    kept_bytes: int = 0
    freed_bytes: int = 0


def keep_within(store: Store, limit: int, added: Iterable[str]) -> Collected | None:
    """`added` are the digests that a build has stored. A ledger sums them, so the store is seldom surveyed."""
    root = Path(store.root)
    ledger = root / "sizes"
    if ledger.exists():
        paths = (Path(store.blob_path(digest)) for digest in added)
        with ledger.open("a") as file:
            file.write(f"{sum(path.stat().st_size for path in paths if path.exists()):d}\n")
        sizes = ledger.read_bytes().split()
        if len(sizes) < _LONGEST_LEDGER and all(map(bytes.isdigit, sizes)) and sum(map(int, sizes)) <= limit:
            return None
    size = sum(size for folder in ("cas", "ac") for _, size, _ in _survey(root, f"{folder}/*/*"))
    done = collect(store, int(limit * _FULLNESS_AFTERWARDS)) if size > limit else None
    ledger.write_text(f"{done.kept_bytes if done else size}\n")
    return done


def collect(store: Store, limit: int) -> Collected:
    root = Path(store.root)
    blobs = {path.name: (path, size, age) for path, size, age in _survey(root, "cas/*/*")}
    report, kept, dropped = Collected(), set[str](), set[str]()
    full = False
    for path, size, _ in sorted(_survey(root, "ac/*/*"), key=lambda found: found[2]):
        records = entry.records if (entry := store.entry(path.name)) else []
        needs = {digest for record in records for digest in record.blobs}
        cost = size + sum(blobs[digest][1] for digest in needs - kept if digest in blobs)
        full = full or report.kept_bytes + cost > limit
        if records and not full:
            kept |= needs
            report.kept_actions += 1
            report.kept_bytes += cost
        else:
            dropped |= needs
            path.unlink(missing_ok=True)
            report.removed_actions += 1
            report.freed_bytes += size
    for digest, (path, size, age) in blobs.items():
        # A young blob that no record names may belong to an action that is about to write its record.
        if digest not in kept and (digest in dropped or age > _IN_FLIGHT_SECONDS or full):
            path.unlink(missing_ok=True)
            report.freed_bytes += size
    _remove_leftovers(root)
    return report


def _remove_leftovers(root: Path) -> None:
    for folder in ("memo", "shared"):
        shutil.rmtree(root / folder, ignore_errors=True)
    for path, _, age in _survey(root, "tmp/*"):
        if age > _ABANDONED_AFTER_SECONDS:
            shutil.rmtree(path, ignore_errors=True)


def _survey(root: Path, pattern: str) -> list[tuple[Path, int, float]]:
    """Each match with its size and its age in seconds."""
    now, found = time.time(), []
    for path in root.glob(pattern):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if not path.name.startswith(".draft") or now - status.st_mtime > _IN_FLIGHT_SECONDS:
                found.append((path, status.st_size, now - status.st_mtime))
    return found
