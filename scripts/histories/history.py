"""One seeded history. Every whole build in it must give the files and findings of a build from nothing."""

import contextlib
import functools
import os
import random
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from msgspec.structs import replace

from scripts.histories import tool
from scripts.histories.project import SOURCES, STAGES, Machine, build
from toolchain.engine.cache.garbage import collect
from toolchain.engine.cache.store import Store
from toolchain.engine.remote.transfers import transfers_to
from toolchain.engine.workers import sockets

State = tuple[tuple[str, str | None], ...]
"""The text of each file, `$variable` and `@link`. None is for one that does not exist."""

_EVENTS = 8
_FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.utime")
_TARGETS = "near = {{loud = {}, parts = {}}}\nfar = {{loud = false, parts = 2}}"
_CHOICES: dict[str, list[str | None]] = {
    "one.txt": [
        "native data/x",
        "# a remark\nnative data/x",
        "folder data\nlink @latest",
        "word a\ncrash",
        "symlink data/x",
        "hardlink data/x\nmkdir @gate/taken",
    ],
    "two.txt": [
        "variable TOY_COLOUR\nshell data/y",
        "threads data/x data/y\nmade new",
        "native data/x",
        "create @gate/taken",
        "copy data/y\nrmdir @gate/taken",
    ],
    # Each call on @gate/taken fails, but for another reason once the link leads nowhere.
    "@gate": ["yard", "nowhere"],
    "yard/taken": [""],
    "new/z": ["", None],
    "@latest": ["data/x", "data/y"],
    "data/x": ["1", "2", None],
    "data/y": ["3", None],
    "table.txt": ["p", "q"],
    "targets.toml": [_TARGETS.format("true", 3), _TARGETS.format("false", 2), _TARGETS.format("false", 1)],
    "$TOY_COLOUR": ["red", None],
    "$TOY_TOOL": ["1", "2"],
    "$TOY_USES_TOOL": [None],
}


class StaleError(AssertionError):
    pass


class History:
    def __init__(self, seed: int, folder: Path, *, of_passes: bool = False) -> None:
        self._of_passes = of_passes
        self._draw = draw = random.Random(seed)
        self._folder = folder
        shared = folder / "shared" if draw.random() < 0.3 else None
        self._machine = Machine(folder / "workspace", folder / "cache", shared, draw.choice((1, 2)), seed % 10 == 0)
        self._choices = _CHOICES | (tool.CHOICES if seed % 5 == 0 or of_passes else {})
        if of_passes:  # Each change of this variable would start a new server.
            self._choices["$TOY_START"] = [None]
        self._states: list[State] = []
        # Each process has a tool of its own to edit, and so a fork server of its own.
        os.environ["PYTHONPATH"] = f"{folder.parent}/tools {os.getpid()}"
        # The server looks for the tool as it starts, which may be in a history that does not use it.
        _write_files(self._machine.workspace, tuple((name, values[0]) for name, values in tool.CHOICES.items()))
        self.events: list[str] = []

    def live(self) -> None:
        """Raises StaleError at the first build that differs from a clean one."""
        self._move_to(tuple((name, self._draw.choice(values)) for name, values in self._choices.items()))
        events = [self.edit, self.edit, self.revert, self.build_all, self.build_part, self.kill, self.edit_in_mid_build]
        events += [self.build_twice_at_once, self.damage_cache, self.damage_build_folder, self.collect_garbage]
        events += [self.edit_a_pass] * ("$TOY_START" in self._choices)
        events += [self.build_elsewhere, self.damage_shared_cache] if self._machine.shared_cache else []
        chosen = self._draw.choices(events, k=2 if self._of_passes else _EVENTS)
        for event in (self.build_all, *[self.edit_a_pass] * 2 * self._of_passes, *chosen, self.build_all):
            self.events.append(event.__name__)
            event()

    def change(self, texts: dict[str, str | None]) -> None:
        """A history that has not begun starts from the first choice of everything."""
        before = dict(self._states[-1]) if self._states else {name: values[0] for name, values in self._choices.items()}
        self._move_to(tuple((before | texts).items()))

    def edit(self) -> None:
        name = self._draw.choice([name for name, values in self._choices.items() if len(values) > 1])
        self.change({name: self._draw.choice(self._choices[name])})

    def edit_a_pass(self) -> None:
        name = self._draw.choice([name for name in self._choices if name.startswith(tool.PASSES)])
        self.change({name: self._draw.choice(self._choices[name])})
        self.build_all()

    def revert(self) -> None:
        self._move_to(self._draw.choice(self._states))

    def build_all(self) -> None:
        self._compare(self._machine)

    def build_part(self) -> None:
        build(self._machine, (self._draw.choice(SOURCES),), self._draw.choice(STAGES))

    def kill(self) -> None:
        self.edit()
        _wait(self._start_build(lambda: os.kill(os.getpid(), signal.SIGKILL)), may_be_killed=True)

    def edit_in_mid_build(self) -> None:
        """The build goes on with the variables that it started with, as a real one would."""
        self.edit()
        before = self._states[-1]
        self.edit()
        after = self._states[-1]
        self._move_to(before)
        _wait(self._start_build(lambda: _write_files(self._machine.workspace, after)))
        self._move_to(after)

    def build_twice_at_once(self) -> None:
        self.edit()
        other = self._start_build(None)
        found = build(self._machine)
        _wait(other)
        self._compare(self._machine, found)

    def build_elsewhere(self) -> None:
        """A colleague with a cache of their own builds one of our states, through the shared cache."""
        ours, other = self._states[-1], replace(self._machine, workspace=self._folder / "other")
        other = replace(other, cache=self._folder / "other cache")
        self._move_to(self._draw.choice(self._states), other)
        self._compare(other)
        self._move_to(ours)

    def damage_cache(self) -> None:
        self._damage(self._machine.cache)

    def damage_build_folder(self) -> None:
        self._damage(self._machine.workspace / "build")

    def damage_shared_cache(self) -> None:
        self._damage(self._folder / "shared")

    def collect_garbage(self) -> None:
        collect(Store(str(self._machine.cache)), self._draw.randrange(6000))

    def _move_to(self, state: State, machine: Machine | None = None) -> None:
        self._states.append(state)
        _write_files((machine or self._machine).workspace, state)
        _set_variables(state)

    def _compare(self, machine: Machine, found: list[Any] | None = None) -> None:
        lived = {"findings": found or build(machine)} | _built_files(machine.workspace)
        clean = _clean_build(self._states[-1], self._folder.parent)
        names = (name for name in sorted(lived | clean) if lived.get(name) != clean.get(name))
        if differences := [f"\n  {name} is {lived.get(name)}, and not {clean.get(name)}" for name in names]:
            raise StaleError(f"after {', '.join(self.events)}:{''.join(differences)}")

    def _start_build(self, interrupt: Callable[[], None] | None) -> int:
        """In a process of its own, which calls `interrupt` just before one of its file operations."""
        countdown = iter(range(self._draw.randrange(1, 150), -(10**9), -1))

        def on_event(event: str, _: tuple[Any, ...]) -> None:
            if interrupt and event in _FILE_EVENTS and next(countdown) == 0:
                interrupt()

        if pid := os.fork():
            return pid
        try:
            transfers_to.cache_clear()  # Their threads stayed in the parent.
            sys.addaudithook(on_event)
            build(self._machine)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _damage(self, folder: Path) -> None:
        paths = [Path(path) for path in _files_in(folder)]
        for path in self._draw.sample(paths, min(len(paths), self._draw.randint(1, 12))):
            content, kind = bytearray(path.read_bytes()), self._draw.choice(["delete", "truncate", "flip"])
            if kind == "delete" or not content:
                path.unlink()
            elif kind == "truncate":
                path.write_bytes(content[: len(content) // 2])
            else:
                content[self._draw.randrange(len(content))] ^= 1 << self._draw.randrange(8)
                path.write_bytes(content)


def live(seed: int, scratch: Path, *, of_passes: bool = False) -> None:
    # One folder serves all the histories of a process, since each shared cache's address keeps a thread alive.
    folder = scratch / str(os.getpid())
    try:
        History(seed, folder, of_passes=of_passes).live()
    except Exception as error:
        error.add_note(f"Repeat it with: python -m scripts.histories --first {seed} --count 1{' --passes' * of_passes}")
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def own_fork_server() -> Iterator[Path]:
    """Yields a scratch folder. It is in memory where there is room, and short enough to hold a socket."""
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp") as folder,
        mock.patch.dict(os.environ, XDG_RUNTIME_DIR=folder),
    ):
        try:
            yield Path(folder)
        finally:
            sockets.retire("", wait=10)


@functools.cache
def _clean_build(state: State, scratch: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        machine = Machine(Path(folder, "workspace"), Path(folder, "cache"), reuses_workers=False)
        _write_files(machine.workspace, state)
        return {"findings": build(machine)} | _built_files(machine.workspace)


def _write_files(workspace: Path, state: State) -> None:
    (workspace / "data").mkdir(parents=True, exist_ok=True)
    for name, text in state:
        path = (Path(os.environ["PYTHONPATH"]) if name.startswith(tool.NAME) else workspace) / name
        if text is None:
            path.unlink(missing_ok=True)
        elif name[0] == "@":
            (workspace / "draft").symlink_to(text)
            (workspace / "draft").replace(path)
        elif name[0] != "$" and not (path.exists() and path.read_text() == text):
            # By rename, as editors save, so that a build never reads half a file.
            path.parent.mkdir(parents=True, exist_ok=True)
            (workspace / "draft").write_text(text)
            (workspace / "draft").replace(path)


def _set_variables(state: State) -> None:
    for name, text in state:
        if name[0] == "$":
            os.environ.pop(name[1:], None)
            os.environ.update({} if text is None else {name[1:]: text})


def _files_in(folder: Path) -> list[str]:
    return sorted(f"{path}/{name}" for path, _, names in os.walk(folder) for name in names)


def _built_files(workspace: Path) -> dict[str, bytes]:
    """Without logs, stamps and the drafts of a killed build, which tell the history."""
    paths = (path for path in _files_in(workspace / "build") if "/." not in path and not path.endswith(".log"))
    return {path.removeprefix(str(workspace)): Path(path).read_bytes() for path in paths}


def _wait(pid: int, *, may_be_killed: bool = False) -> None:
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if status != 0 and not (may_be_killed and status == -signal.SIGKILL):
        raise RuntimeError(f"a build ended with status {status}")
