"""What every runner takes and gives."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolchain.spec.stage_reports import CpuUse

DelegateOutputs = list[tuple[int, list[Any]]]
"""For each call of a delegate, its number and its outputs."""


@dataclass(frozen=True)
class RunRequest:
    program: bytes
    samples: Iterable[list[Any]]
    log: Callable[[str], None]
    timeout: float
    accelerator: str | None = None
    board: str | None = None
    """The NPU that the board has, if the target names one."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """The inputs of `execute` by name, the runner's own files among them."""
    fast_scratch_bytes: tuple[int, ...] = ()
    has_streams: bool = False
    """Some call meets the state that the one before it left, so they must run in order."""
    memory_seed: int | None = None
    """A program with state starts in memory that holds random bytes from this seed, as a board's would."""
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]] = map
    """Calls a function for each of the samples, perhaps in forked processes, and shows the progress."""
    counting: Callable[[Iterable[Any]], Iterable[Any]] = iter
    """Shows the progress of a runner that cannot fork."""
    deliver: Callable[[list[Any]], None] | None = None
    """Takes each sample's outputs as they come, so that they need not all be in memory."""
    inspect: Callable[[DelegateOutputs], None] | None = None
    """Takes what the delegates gave for each sample, from a runner that can see that."""

    def keep(self, run: "Run", outputs: list[Any]) -> None:
        (self.deliver or run.outputs.append)(outputs)


@dataclass
class Run:
    ran_on: str
    """What the result calls the runner; `cpu` if nothing was delegated."""
    outputs: list[list[Any]] = field(default_factory=list)
    """For each sample, unless the request has a `deliver`."""
    cycles: int | None = None
    cpu_use: CpuUse | None = None
