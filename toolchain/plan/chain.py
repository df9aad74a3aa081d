"""The tasks that take one case to one target."""

import zlib

import msgspec
from msgspec import Struct

from toolchain.config.setup import Setup
from toolchain.config.stage import Stage
from toolchain.engine.graph.goal import Outcomes
from toolchain.engine.graph.task import Task


class Chain(Struct, eq=False):
    setup: Setup
    folder: str
    """Where the files of its next stages go, below build/."""
    owner: str
    """The target that the actions of its next stages are reported under."""
    stages: tuple[Stage, ...] = ()
    tasks: dict[str, Task] = {}
    """The task of each of `stages`, by its name. There is none for a case that is skipped or cannot be expressed."""
    trial: tuple[str, str] | None = None
    """For a chain that shows no files: the stage that its actions are reported under, and a name for the trial."""

    @property
    def name(self) -> str:
        return f"{self.setup.model}:{self.setup.case.name}:{self.setup.target.name}"

    def branch(self, setup: Setup, before: str, trial: tuple[str, str]) -> "Chain":
        """A chain that shares the stages up to `before`, and from there on has other settings and shows no files."""
        stages = self.stages[: list(self.tasks).index(before)]
        tasks = {stage.name: self.tasks[stage.name] for stage in stages}
        return Chain(setup, self.folder, self.owner, stages, tasks, trial)

    def after_export(self, setup: Setup, trial: tuple[str, str] | None) -> "Chain":
        return Chain(setup, self.folder, self.owner, self.stages[:1], {"export": self.tasks["export"]}, trial)

    def is_unreached(self, outcomes: Outcomes) -> bool:
        """Whether the build stopped before this chain had either failed or come to its end."""
        found = [outcomes.get(self.tasks[stage.name]) for stage in self.stages if not stage.on_request]
        has_failed = any(outcome and outcome.error for outcome in found)
        return not has_failed and not all(outcome and outcome.record for outcome in found)


def trial_name(settings: object) -> str:
    """A short name for a trial that has no natural one. It is the same in every run."""
    return f"{zlib.crc32(msgspec.json.encode(settings)):08x}"
