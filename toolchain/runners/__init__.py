"""Ways to execute a .pte. Each is a package: its record in `__init__.py`, and `run(request) -> Run` in `run.py`.

Planning reads the records, so they import no torch. Only the chosen runner's `run.py` is in the key of `execute`.
"""

from collections.abc import Callable, Iterable

from msgspec import Struct

from toolchain.engine.cache.digests import Memo
from toolchain.spec.target import Backend, TargetConfig
from toolchain.spec.tools import Tools


class Driver(Struct, frozen=True):
    """A program or library outside Python that a runner needs. A machine may lack it, or have another version."""

    name: str
    identify: Callable[[str | None, Memo], str]
    """Takes the accelerator. What it returns changes whenever the driver does."""


class Runner(Struct, frozen=True):
    name: str
    """The name of its package, and its value for `runner` in a target."""
    backend: Backend
    tools: Tools = Tools()
    driver: Driver | None = None
    leaves_state: bool = False
    """The runner leaves threads or other state behind, so its process must not run another action."""
    needs_accelerator: bool = False
    """The runner is told which NPU to be, since it does not read that from the program."""
    board: Callable[[TargetConfig], str | None] | None = None
    """The NPU of its board, where a target can make that another than the one that it compiles for."""
    files: Callable[[TargetConfig], dict[str, str]] | None = None
    """The paths of the user's files that it is given, by the names that it reads them under."""
    doctor: Callable[[], Iterable[tuple[str, str, str]]] | None = None
    """The runner's rows for `doit doctor`: what was looked for, `ok` or `missing`, and the details."""


def run_module(runner: str) -> str:
    return f"toolchain.runners.{runner}.run"
