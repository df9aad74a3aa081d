"""A step is its content: equal rule, parameters and inputs are one step, whoever asks for it and wherever it is shown.

A step becomes an action, and so gets a key, once the steps that feed it have been built.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from toolchain.engine.cache.action import Action, ActionError, Record, Span
from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.workers.protocol import Image

_NUMBER = re.compile(r"-\d+\.")


@functools.cache
def declared_name(output: str) -> str:
    """Numbered files, such as `part-0.bin` and `part-1.bin`, are declared together as `part-N.bin`."""
    return _NUMBER.sub("-N.", output)


def _renamed(output: str, declared: str) -> str:
    number = _NUMBER.search(output)
    return declared.replace("-N.", number.group()) if number else declared


@functools.cache
def _taken(outputs: tuple[str, ...], names: frozenset[str], renamed: str | None) -> list[tuple[str, str]]:
    """The outputs that a feed takes, each with the name that it is read under. Most steps have the same outputs."""
    return [(name, _renamed(name, renamed) if renamed else name) for name in outputs if declared_name(name) in names]


class Rule(Struct, frozen=True, eq=False):
    """How the steps of one stage are run."""

    name: str
    function: str
    """`module:function`, taking a Job."""
    image: Image
    tools: dict[str, str]
    outputs: frozenset[str] | None = None
    """The files that the function may write. None allows any."""
    observed: bool = False
    """The function runs a user's code, so what it reads is known only afterwards."""
    reuses_worker: bool = False
    """The function leaves no state behind, so one process may run many such actions."""
    report: str | None = None
    """The output that goals read. It comes with the step's outcome."""


class Feed(Struct, frozen=True):
    """Some outputs of one step, as inputs of another. Those that the step did not write are left out."""

    step: "Step"
    names: frozenset[str]
    renamed: str | None = None
    """The name under which the other step reads the one output in `names`. Numbered files keep their numbers."""

    def digests(self, record: Record) -> dict[str, str]:
        outputs = record.outputs
        return {read_as: outputs[name] for name, read_as in _taken(tuple(outputs), self.names, self.renamed)}


class Constant(Struct, frozen=True):
    """An input that no step makes, such as a configuration file. It is read once, so its digest is of what is used."""

    name: str
    digest: str
    data: bytes

    @classmethod
    def of(cls, name: str, data: bytes) -> "Constant":
        return cls(name, digest_bytes(data), data)


class Step(Struct, frozen=True, cache_hash=True):
    rule: Rule
    params: bytes
    feeds: tuple[Feed, ...] = ()
    constants: tuple[Constant, ...] = ()
    report_type: Any = None
    """A report from another machine is used only if it decodes as this."""
    shareable: frozenset[str] | None = None
    """For a step that reads private data: the outputs that reveal none. Only they go to a shared cache."""

    def action(self, record_of: "Callable[[Step], Record | None]") -> Action | None:
        """None while a step that feeds this one has no outputs."""
        inputs = {constant.name: constant.digest for constant in self.constants}
        for feed in self.feeds:
            if (record := record_of(feed.step)) is None:
                return None
            inputs |= feed.digests(record)
        return Action(self.rule.function, msgspec.Raw(self.params), inputs, self.rule.tools)


class Finished(Struct, frozen=True):
    """What an executor returns for an action that ran to its end."""

    record: Record
    cacheable: bool
    span: Span


class Outcome(Struct, frozen=True):
    status: Literal["ran", "cached", "fetched", "failed", "blocked"]
    """`blocked` means that a step which feeds it has failed."""
    key: str = ""
    record: Record | None = None
    report: bytes | None = None
    span: Span = Span()
    error: ActionError | None = None
