"""The terms in which pipeline.py declares its stages, and what follows from their order."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from msgspec import Struct

from toolchain.config.setup import Setup
from toolchain.spec.program_files import Kind
from toolchain.spec.tools import Tools


class Latest(Struct, frozen=True):
    """An input that is whichever of several files was made last.

    The stage reads it under one name, so a stage before it that changes nothing changes no key.
    """

    name: str
    of: tuple[str, ...]


class Stage(Struct, frozen=True, kw_only=True, eq=False):
    name: str
    module: str = ""
    """Its module in stages/, if that is not its name."""
    per: Literal["model", "case", "target"] = "target"
    """What one step of it is for, and so the folder that its files go to."""
    backend: str | None = None
    """The stage runs only for this backend. Stages for different backends may share a name."""
    kinds: tuple[Kind, ...] = ("graph",)
    """The kinds of case that it runs for. Stages for different kinds may share a name too."""
    when: Callable[[Setup], object] | None = None
    """The stage runs only if this is true. Later stages then do without its files."""
    on_request: bool = False
    """The stage runs only where a goal adds it, and that goal gives its parameters."""

    takes: tuple[str | Latest, ...] = ()
    """Files of earlier stages. `delegate-N.tosa` stands for every such file, whatever its number."""
    reads: Callable[[Setup], dict[str, str]] | None = None
    """The paths of the user's files that are its inputs too, by name."""
    templates: str | None = None
    """The folder of templates that are its inputs too."""
    params: Callable[[Setup], object] | None = None
    tools: Tools
    """What is in its key, besides its own code, parameters and inputs."""
    runs_users_code: bool = False
    uses_runner: bool = False
    leaves_state: bool = False
    """The stage leaves threads or other state behind, so its process must not run another action."""
    light: bool = False
    """The stage needs no torch, so it runs in a fork server that starts at once."""

    shows: tuple[str, ...] = ()
    """The files that it makes and that are copied to build/."""
    makes: tuple[str, ...] = ()
    """The other files that it may make. They stay in the cache."""
    only_on: dict[str, tuple[str, ...]] = {}
    """For those of its files that only some backends have, the names of those backends."""
    report: tuple[str, Any] | None = None
    """The one of its files that goals read, and the type of that JSON."""
    subfolder: str | None = None
    """For a stage whose files are named by the user's templates: the folder in which all but its report are shown."""
    names_are_open: bool = False
    """Its files' names are not known in advance."""
    goal_writes: str | None = None
    """A file that the goal puts beside the stage's own. It is not cached, since it holds what no key does."""

    @property
    def taken(self) -> set[str]:
        return {name for source in self.takes for name in (source.of if isinstance(source, Latest) else (source,))}

    def files(self, backend: str | None = None) -> list[str]:
        names = (*self.shows, *self.makes)
        return [name for name in names if backend is None or backend in self.only_on.get(name, (backend,))]


class Pipeline:
    """Stages in an order in which each comes after those whose files it takes."""

    def __init__(self, *stages: Stage) -> None:
        self.stages = stages
        made: set[str] = set()
        for stage in stages:
            if unknown := {source for source in stage.takes if isinstance(source, str)} - made:
                raise ValueError(f"the stage {stage.name} takes {min(unknown)}, which no earlier stage makes")
            made.update(stage.files())

    def __getitem__(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)

    def of_kind(self, name: str, kind: Kind) -> Stage | None:
        return next((stage for stage in self.stages if stage.name == name and kind in stage.kinds), None)

    def between(self, first: str, last: str) -> list[Stage]:
        """Both are included. Those that run on request are left out."""
        names = [stage.name for stage in self.stages]
        end = len(names) - names[::-1].index(last)
        return [stage for stage in self.stages[names.index(first) : end] if not stage.on_request]

    def made_from(self, stage: Stage) -> list[Stage]:
        """The later stages that take its files, or files made from them."""
        files, found = set(stage.files()), []
        for later in self.stages[self.stages.index(stage) + 1 :]:
            if later.taken & files:
                found.append(later)
                files.update(later.files())
        return found

    def describe(self) -> Iterator[str]:
        """A line for each stage of a build that shows files: those, and the shown files that they are made from."""
        shown: list[str] = []
        hidden: set[str] = set()
        for stage in (stage for stage in self.stages if "graph" in stage.kinds):
            sources = [name for name in dict.fromkeys(shown) if name in stage.taken]
            if stage.taken & hidden:
                sources.append("...")
            if stage.shows and not stage.on_request:
                yield f"{stage.name:<8} {' '.join(stage.shows):<38} <- {' '.join(sources) or 'the model file'}"
            shown += stage.shows
            hidden.update(stage.makes)
