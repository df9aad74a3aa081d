"""A record as Bazel's ActionResult, in protobuf's JSON form. Nothing in one is believed until it has been checked.

bazel-remote drops the fields that it does not know, so what only we need lies in a blob of its own, the manifest.
"""

import re
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from toolchain.engine.cache.action import Record
from toolchain.engine.cache.digests import digest_bytes, digest_lines
from toolchain.engine.files import is_plain_name
from toolchain.engine.observe.probes import QUESTION

FORMAT = 1
LARGEST_RECORD = 1 << 20
LARGEST_MANIFEST = 1 << 26
_MANIFEST = "lowerit/manifest.json"
_LOG = "lowerit/log"
_DIGEST = r"\A[0-9a-f]{64}\Z"


class RefusedError(Exception):
    """What the shared cache sent is not what it should be."""


class _Digest(Struct, rename="camel"):
    hash: Annotated[str, Meta(pattern=_DIGEST)]
    size_bytes: Annotated[int, Meta(ge=0)] = 0
    """Protobuf's JSON gives it as a string, and leaves it out when it is zero."""


class _OutputFile(Struct):
    path: str
    digest: _Digest


class _ActionResult(Struct, rename="camel"):
    output_files: list[_OutputFile]


class Manifest(Struct, frozen=True):
    """A manifest names the key and every output, so a record that was moved, or has lost a file, does not match it."""

    key: str
    record: Record
    other_questions: list[list[str]] = []
    """What the other records of this key observed, so that they can be found."""
    format: int = FORMAT
    withheld: list[str] | UnsetType = UNSET
    """The outputs that were not uploaded. Their digests are enough to find the steps that follow."""

    @property
    def uploaded(self) -> Record:
        """What the ActionResult lists, since bazel-remote serves none that names a file which it lacks."""
        outputs = {name: digest for name, digest in self.record.outputs.items() if name not in (self.withheld or ())}
        return Record(outputs, self.record.log)

    def encode(self) -> bytes:
        return msgspec.json.encode(self, order="deterministic")


class Listed(Struct, frozen=True):
    """What an ActionResult says."""

    record: Record
    manifest: str
    sizes: dict[str, int]

    def plain_manifest(self, key: str) -> Manifest | None:
        """Most actions observe nothing, and then the manifest can be told from its digest without a download."""
        manifest = Manifest(key, self.record)
        return manifest if digest_bytes(manifest.encode()) == self.manifest else None

    def checked_manifest(self, key: str, data: bytes) -> Manifest:
        try:
            manifest = msgspec.json.decode(data, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise RefusedError("a malformed record") from None
        record = manifest.record
        if (manifest.format, manifest.key, manifest.uploaded) != (FORMAT, key, self.record):
            raise RefusedError("a record that is not this action's")
        are_plain = all(is_plain_name(name) and re.match(_DIGEST, digest) for name, digest in record.outputs.items())
        questions = (question for asked in (record.observed, *manifest.other_questions) for question in asked)
        if not are_plain or not all(re.match(QUESTION, question) for question in questions):
            raise RefusedError("a malformed record")
        return manifest


def variant_key(key: str, observed: dict[str, str]) -> str:
    """The key itself leads to the newest record. Each record that observed something is also kept under this one."""
    answers = [f"{question}\0{answer}" for question, answer in sorted(observed.items())]
    return digest_lines([key, *answers]) if observed else key


def encode(record: Record, manifest: str, sizes: dict[str, int]) -> bytes:
    paths = record.outputs | {_MANIFEST: manifest} | ({_LOG: record.log} if record.log else {})
    files = [_OutputFile(path, _Digest(digest, sizes[digest])) for path, digest in sorted(paths.items())]
    return msgspec.json.encode(_ActionResult(files))


def decode(data: bytes) -> Listed:
    try:
        listed = msgspec.json.decode(data, type=_ActionResult, strict=False).output_files
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise RefusedError("a malformed record") from None
    outputs = {file.path: file.digest.hash for file in listed}
    manifest, log = outputs.pop(_MANIFEST, None), outputs.pop(_LOG, None)
    if not all(map(is_plain_name, outputs)):
        raise RefusedError("a record with a path that leaves its folder")
    if manifest is None:
        raise RefusedError("a malformed record")
    return Listed(Record(outputs, log), manifest, {file.digest.hash: file.digest.size_bytes for file in listed})
