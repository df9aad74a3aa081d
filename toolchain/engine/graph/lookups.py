"""What the last round of about this size found for each task. Confirming that takes half the time of finding it again.

A lookup counts only while the key is the same, the cache's entry has the same content, all that the record observed
holds, and no file of the task has been touched. So losing the lookups changes nothing but speed.
"""

import functools
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from toolchain.engine.cache.action import Record
from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.cache.store import DamagedBlobError
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.graph.builder import Builder
from toolchain.engine.graph.step import Outcome
from toolchain.engine.graph.task import Layout, Task, with_needs


class _Lookup(Struct, array_like=True, gc=False):
    key: str
    seal: bytes
    """It stands for the content of the cache's entry."""
    record: Record
    observed: tuple[int, ...]
    """Positions in the round's answers, which most records share."""
    place: str
    files: dict[str, str]


class _Round(Struct):
    answers: list[tuple[str, str]] = []
    lookups: dict[str, _Lookup] = {}
    stale: list[str] = []


class Lookups:
    def __init__(self, builder: Builder, folder: BuildFolder, count: int) -> None:
        self._builder, self._folder = builder, folder
        self._name = f"lookups v1 {count.bit_length()} {folder.root}"
        try:
            self._last = msgspec.msgpack.decode(builder.store.memo.read(self._name) or b"", type=_Round)
        except msgspec.DecodeError:
            self._last = _Round()
        self._if_it_holds = functools.cache(self._observed_if_it_holds)
        self._confirmed: dict[Task, _Lookup] = {}
        self._found: dict[Task, Outcome] = {}
        self._stale: list[str] = []

    def likely_stale_first(self, tasks: Sequence[Task]) -> Sequence[Task]:
        """A crash is never cached, so what had to run last time may well have to run again."""
        if not (names := set(self._last.stale)):
            return tasks
        wanted = dict.fromkeys(tasks)
        first = with_needs(task for task in tasks if task.name in names)
        return list(dict.fromkeys(task for task in first if task in wanted) | wanted)

    def confirm(self, task: Task) -> Outcome | None:
        """The task's outcome, if it is cached and shown just as it was."""
        if (last := self._last.lookups.get(task.name)) is None or last.place != _place(task):
            return None
        builder = self._builder
        if builder.key_of(task.step) != last.key or (observed := self._if_it_holds(last.observed)) is None:
            return None
        is_shown = self._folder.is_untouched(task.folder, last.files)
        if not is_shown or not builder.store.use_if_sealed(last.key, last.seal):
            return None
        record = msgspec.structs.replace(last.record, observed=observed)
        try:
            report = builder.report(task.step, record)
        except (DamagedBlobError, OSError):
            return None
        outcome = builder.outcomes.setdefault(task.step, Outcome("cached", last.key, record, report))
        if outcome.record != record:  # Another task of this step has settled it otherwise.
            return None
        self._confirmed[task], self._found[task] = last, outcome
        return outcome

    def add(self, task: Task, outcome: Outcome) -> None:
        self._found[task] = outcome

    def add_stale(self, task: Task) -> None:
        self._stale.append(task.name)

    def save(self) -> None:
        if len(self._found) == len(self._confirmed) and set(self._stale) == set(self._last.stale):
            return
        lookups, numbers = dict[str, _Lookup](), dict[tuple[str, str], int]()
        for task, outcome in self._found.items():
            if outcome.record and (lookup := self._confirmed.get(task) or self._new(task, outcome, outcome.record)):
                answers = outcome.record.observed.items()
                lookup.observed = tuple([numbers.setdefault(answer, len(numbers)) for answer in answers])
                lookups[task.name] = lookup
        self._builder.store.memo.write(self._name, msgspec.msgpack.encode(_Round(list(numbers), lookups, self._stale)))

    def _observed_if_it_holds(self, numbers: tuple[int, ...]) -> dict[str, str] | None:
        observed = dict(map(self._last.answers.__getitem__, numbers))
        return observed if self._builder.probes.hold(observed) else None

    def _new(self, task: Task, outcome: Outcome, record: Record) -> _Lookup | None:
        seal = self._builder.store.seal_if_newest(outcome.key, record)
        files = self._folder.signatures(task, outcome.key, record)
        if seal is None or files is None:
            return None
        bare = msgspec.structs.replace(record, observed={})
        return _Lookup(outcome.key, seal, bare, (), _place(task), files)


def _place(task: Task) -> str:
    return f"{task.folder} {_described(task.layout)}"


@functools.cache
def _described(layout: Layout | None) -> str:
    return digest_bytes(msgspec.json.encode(layout, order="deterministic"))[:16]
