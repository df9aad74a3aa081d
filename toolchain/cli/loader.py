"""doit's loader, for workspaces. Workspaces name this class in their configuration, so it cannot move.

It makes tasks only for what a command selects: doit needs seconds to load tens of thousands.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from doit.cmd_base import DodoTaskLoader
from doit.exceptions import InvalidCommand
from doit.task import Task

from toolchain.cli.doit.shipping import selector_for
from toolchain.cli.doit.tasks import TaskStates, guard_deps, our_task
from toolchain.cli.doit.variables import watch_variables
from toolchain.cli.errors import as_doits_error
from toolchain.goals.verbs import for_file, is_selector


class Loader(DodoTaskLoader):
    found_dodo: str | None = None
    """The file that doit has found already, from a folder that it has since left."""
    has_started = False
    """Whether doit has used this loader in this process, and not its own."""

    def __init__(self) -> None:
        super().__init__()
        self.build: Callable[[str], str | bool] | None = None
        """Set by `run`. It takes selectors separated by spaces, and returns a digest of their files, or False."""
        self._users_tasks: list[Task] | None = None

    def setup(self, opt_values: dict[str, Any]) -> None:
        if self.namespace is None:
            Loader.has_started, self.variables = True, watch_variables()
            found = {"dodoFile": self.found_dodo, "cwdPath": None, "seek_file": False}
            super().setup(found if self.found_dodo else opt_values)

    def load_doit_config(self) -> dict[str, Any]:
        # Unlike doit's default, SQLite keeps its state whole when two runs overlap.
        return {"backend": "sqlite3", "default_tasks": ["test"]} | dict(super().load_doit_config())

    def users_tasks(self, cmd: Any, words: list[str]) -> list[Task]:
        if self._users_tasks is None:
            self._users_tasks = super().load_tasks(cmd, words)
            for name in (task.name.partition(":")[0] for task in self._users_tasks):
                if is_selector(name) or name in self.cmd_names:
                    rival = f"the {'verb' if is_selector(name) else 'command'} `doit {name}`"
                    raise InvalidCommand(f"dodo.py: the task {name} has the name of {rival}; rename it")
            with as_doits_error():
                self.variables.refuse_selectors()
        return self._users_tasks

    def as_selector(self, word: str) -> str | None:
        if any(word in task.targets for task in self._users_tasks or ()):
            return None
        return word if is_selector(word) else for_file(os.path.relpath(word) if "/" in word else word)

    def load_tasks(self, cmd: Any, pos_args: list[str]) -> list[Task]:
        tasks = self.users_tasks(cmd, pos_args)
        wanted = [word for word in pos_args or cmd.sel_tasks or () if self.as_selector(word) == word]
        needed = [selector for task in tasks for selector in self._selectors_needed_by(task)]
        if wanted and pos_args and cmd.name == "ignore":
            raise InvalidCommand(f'{wanted[0]}: only your own tasks can be ignored; give the case skip="why" instead')
        if self.build:
            for task in (task for task in tasks if task.calc_dep or task.file_dep):
                guard_deps(task, self.as_selector, self._for_dependency, self.build)
            names = dict.fromkeys((*wanted, *needed))
            ours = [our_task(name, actions=[functools.partial(self.build, name)]) for name in names]
        else:
            from toolchain.cli.doit.inspection import tasks_to_inspect

            with as_doits_error():
                ours = tasks_to_inspect(cmd.name, wanted if pos_args else None, needed)
        cmd.dep_manager = TaskStates(ours, cmd.dep_manager)
        if cmd.name == "info" and len(pos_args) == 1 and pos_args[0] not in [task.name for task in (*tasks, *ours)]:
            raise InvalidCommand(not_found=pos_args[0])
        return [*tasks, *ours]

    def _for_dependency(self, path: str) -> str | None:
        selector = selector_for(path)
        return None if selector and any(path in task.targets for task in self._users_tasks or ()) else selector

    def _selectors_needed_by(self, task: Task) -> list[str]:
        for_files = filter(None, map(self._for_dependency, sorted(task.file_dep)))
        patterns = [pattern for pattern in task.wild_dep if self.as_selector(pattern)]
        task.wild_dep = [pattern for pattern in task.wild_dep if pattern not in patterns]
        task.task_dep += (*patterns, *for_files)
        return [name for name in (*task.task_dep, *task.setup_tasks) if self.as_selector(name) == name]
