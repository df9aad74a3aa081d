"""A task is a step as people meet it: under a name, and with its files in a folder. Many tasks may share one step."""

from collections.abc import Container, Iterable
from typing import Any

from msgspec import Struct

from toolchain.engine.cache.action import Record
from toolchain.engine.files import is_plain_name
from toolchain.engine.graph.step import Step, declared_name

_SLASH = "%2F"


def nested(path: str) -> str:
    """The name of the output that is shown at this path in a task's subfolder."""
    return path.replace("/", _SLASH)


class Layout(Struct, frozen=True, cache_hash=True):
    """What a task puts in its folder, and what it takes out."""

    label: str
    """The label tells the task's stamp and log from those of the other tasks in the folder."""
    shows: frozenset[str] = frozenset()
    """The outputs that are copied to the folder."""
    outdates: frozenset[str] = frozenset()
    """What is removed from the folder and below when the task fails or its outputs change.

    These are the labels of other tasks, the names of their files, and their subfolders with a closing slash.
    A subfolder has the name of its task's label.
    """
    unread: frozenset[str] = frozenset()
    """Outputs that nothing is made from, so that a change to them outdates nothing."""
    subfolder: str | None = None
    """If set, it gets every output but those in `unread`, in the place of `shows`."""
    excludes: frozenset[str] = frozenset()
    """Files of the stages before it that are skipped. Finding one outdates as a change of outputs does."""

    @property
    def log_name(self) -> str:
        return f"{self.label}.log"

    def path_of(self, output: str) -> str | None:
        """Where in the folder an output is shown, if it is."""
        if self.subfolder:
            parts = output.split(_SLASH)
            # The name may have come from a shared cache, and must not lead out of the folder.
            path = "/".join(parts) if all(map(is_plain_name, parts)) else output
            return None if output in self.unread else f"{self.subfolder}/{path}"
        return output if declared_name(output) in self.shows else None

    def files(self, record: Record) -> dict[str, str]:
        """The digest of each file that is shown, by its path in the folder."""
        shown = {path: digest for name, digest in record.outputs.items() if (path := self.path_of(name))}
        if record.log:
            shown[self.log_name] = record.log
        return shown


class Task(Struct, frozen=True, cache_hash=True):
    name: str
    step: Step
    needs: "tuple[Task, ...]" = ()
    """The tasks to settle first. They include one for each step that feeds this one's."""
    folder: str = ""
    layout: Layout | None = None
    """None for a task that shows no files, such as one trial of a search."""
    outputs: tuple[str, ...] = ()
    """The files that it is expected to make, for describing it before it has run."""
    owner: Any = None
    """What reports file the task under. The engine never looks at it."""


def with_needs(tasks: Iterable[Task], leave_out: Container[Task] = ()) -> list[Task]:
    """The tasks and all that they need, each once and after its needs. A task that is only needed may be left out."""
    ordered: dict[Task, None] = {}

    def visit(task: Task) -> None:
        for need in task.needs:
            if need not in ordered and need not in leave_out:
                visit(need)
        ordered[task] = None

    for task in tasks:
        if task not in ordered:
            visit(task)
    return list(ordered)
