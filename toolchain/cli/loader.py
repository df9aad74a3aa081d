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

# doit refuses a task with the name of a command, but a dodo.py may be older than these; see LaterCommand.
_LATER_COMMANDS = ("diff", "fetch", "graph", "merge")


class Loader(DodoTaskLoader):
    found_dodo: str | None = None
    """The file that doit has found already, from a folder that it has since left."""

    def __init__(self) -> None:
        super().__init__()
        self.build: Callable[[str], str | bool] | None = None
        """Set by `run`. It takes selectors separated by spaces, and returns a digest of their files, or False."""
        self.cmd_names: list[str] = []
        self._users_tasks: list[Task] | None = None

    def setup(self, opt_values: dict[str, Any]) -> None:
        if self.namespace is None:
            self._variables = watch_variables()
            found = {"dodoFile": self.found_dodo, "cwdPath": None, "seek_file": False}
            super().setup(found if self.found_dodo else opt_values)

    def load_doit_config(self) -> dict[str, Any]:
        # Unlike doit's default, SQLite keeps its state whole when two runs overlap.
        return {"backend": "sqlite3", "default_tasks": ["test"]} | dict(super().load_doit_config())

    def users_tasks(self, cmd: Any, words: list[str]) -> list[Task]:
        if self._users_tasks is None:
            commands = self.cmd_names
            self.cmd_names = [name for name in commands if name not in _LATER_COMMANDS]
            self._users_tasks = super().load_tasks(cmd, words)
            self.cmd_names = commands
            with as_doits_error():
                self._variables.refuse_selectors()
        return self._users_tasks

    def refuse_unread_variables(self) -> None:
        """For a command that runs none of the user's actions, which could still read one."""
        self._variables.refuse_unread()

    def as_selector(self, word: str) -> str | None:
        """A user's task keeps its name even if a verb has the same, so a new verb never breaks a dodo.py."""
        if any(word.partition(":")[0] == task.name or word in task.targets for task in self._users_tasks or ()):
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
                ours = tasks_to_inspect(cmd.name, wanted if pos_args else None, needed, [task.name for task in tasks])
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
