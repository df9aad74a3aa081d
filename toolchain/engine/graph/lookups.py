"""What the last round of about this size found for each task. Confirming that takes half the time of finding it again.

A lookup counts only while the key is the same, the cache's entry has the same content, all that the record observed
holds, and no file of the task has been touched. So losing the lookups changes nothing but speed.
"""

import functools
from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct

from toolchain.engine.cache.action import Record
from toolchain.engine.cache.digests import digest_bytes, numbers_in
from toolchain.engine.cache.store import DamagedBlobError
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.graph.builder import Builder
from toolchain.engine.graph.step import Outcome, Step
from toolchain.engine.graph.task import Layout, Task


class _Lookup(Struct, array_like=True, gc=False):
    key: str
    seal: bytes
    """It stands for the content of the cache's entry."""
    record: Record
    observed: tuple[int, ...]
    """Positions in the round's answers, which most records share."""
    place: str
    files: dict[str, tuple[int, ...]]


class _Round(Struct):
    answers: list[tuple[str, str]] = []
    lookups: dict[str, _Lookup] = {}


class Lookups:
    def __init__(self, builder: Builder, folder: BuildFolder, count: int) -> None:
        self._builder, self._folder = builder, folder
        self._name = f"lookups v2 {count.bit_length()} {folder.root}"
        try:
            self._last = msgspec.msgpack.decode(builder.store.memo.read(self._name) or b"", type=_Round)
        except msgspec.DecodeError:
            self._last = _Round()
        self._if_it_holds = functools.cache(self._observed_if_it_holds)
        self._confirmed: dict[Task, _Lookup] = {}
        self._outcomes: dict[Task, Outcome] = {}

    def confirm(self, tasks: Sequence[Task], is_built: Callable[[Task], bool]) -> dict[Task, Outcome]:
        """The tasks that are cached and shown just as they were, and whose needs are too, or were built before.

        Each kind of check has a loop of its own, since system calls are three times as fast in a row.
        """
        folder, store, asked = self._folder, self._builder.store, set(tasks)
        found = self._with_equal_keys(tasks)
        found = [(task, last, record) for task, last, record in found if folder.is_untouched(task.folder, last.files)]
        found = [(task, last, record) for task, last, record in found if store.use_if_sealed(last.key, last.seal)]
        outcomes = [self._outcome(task, last.key, record) for task, last, record in found]
        confirmed: dict[Task, Outcome] = {}
        for (task, last, record), outcome in zip(found, outcomes, strict=True):
            if outcome and all(need in confirmed if need in asked else is_built(need) for need in task.needs):
                outcome = self._builder.outcomes.setdefault(task.step, outcome)
                if outcome.record == record:  # Another task of this step may have settled it otherwise.
                    self._confirmed[task], confirmed[task] = last, outcome
        self._outcomes = confirmed
        return confirmed

    def save(self, others: dict[Task, Outcome]) -> None:
        """`others` are the tasks that were found cached without being confirmed."""
        if not others:
            return
        lookups, numbers = dict[str, _Lookup](), dict[tuple[str, str], int]()
        for task, outcome in (self._outcomes | others).items():
            if outcome.record and (lookup := self._confirmed.get(task) or self._new(task, outcome, outcome.record)):
                answers = outcome.record.observed.items()
                lookup.observed = tuple([numbers.setdefault(answer, len(numbers)) for answer in answers])
                lookups[task.name] = lookup
        self._builder.store.memo.write(self._name, msgspec.msgpack.encode(_Round(list(numbers), lookups)))

    def _with_equal_keys(self, tasks: Sequence[Task]) -> list[tuple[Task, _Lookup, Record]]:
        """Each key is computed as if the tasks before it were confirmed."""
        found = []
        records: dict[Step, Record | None] = {step: done.record for step, done in self._builder.outcomes.copy().items()}
        for task in tasks:
            if (last := self._last.lookups.get(task.name)) is None or last.place != _place(task):
                continue
            action = task.step.action(records.get)
            if action and action.key() == last.key and (observed := self._if_it_holds(last.observed)) is not None:
                record = msgspec.structs.replace(last.record, observed=observed)
                if records.setdefault(task.step, record) == record:
                    found.append((task, last, record))
        return found

    def _outcome(self, task: Task, key: str, record: Record) -> Outcome | None:
        try:
            return Outcome("cached", key, record, self._builder.report(task.step, record))
        except (DamagedBlobError, OSError):
            return None

    def _observed_if_it_holds(self, numbers: tuple[int, ...]) -> dict[str, str] | None:
        observed = dict(map(self._last.answers.__getitem__, numbers))
        return observed if self._builder.probes.hold(observed) else None

    def _new(self, task: Task, outcome: Outcome, record: Record) -> _Lookup | None:
        seal = self._builder.store.seal_if_newest(outcome.key, record)
        files = self._folder.signatures(task, outcome.key, record)
        if seal is None or files is None:
            return None
        bare = msgspec.structs.replace(record, observed={})
        numbers = {name: numbers_in(text) for name, text in files.items()}
        return _Lookup(outcome.key, seal, bare, (), _place(task), numbers)


def _place(task: Task) -> str:
    return f"{task.folder} {_described(task.layout)}"


@functools.cache
def _described(layout: Layout | None) -> str:
    return digest_bytes(msgspec.json.encode(layout, order="deterministic"))[:16]
