"""Our selectors and steps as doit tasks, beside the user's own. Their keys decide what is stale, and never doit."""

from collections.abc import Callable
from typing import Any

from doit.dependency import DependencyStatus
from doit.task import Task

from toolchain.cli.doit.shipping import why_withheld

_IS_CURRENT = "lowerit is current"
_FORGET = "lowerit forget"
_OBSTACLE = "lowerit obstacle"


def our_task(
    name: str,
    *,
    is_current: Callable[[], bool] = lambda: False,
    forget: Callable[[], None] = lambda: None,
    actions: list[Callable[[], str | bool]] | None = None,
    **fields: Any,
) -> Task:
    # doit captures output by swapping sys.stdout, which threads would race on.
    return Task(name, actions, io={"capture": False}, meta={_IS_CURRENT: is_current, _FORGET: forget}, **fields)


def guard_deps(
    task: Task,
    as_selector: Callable[[str], str | None],
    for_dependency: Callable[[str], str | None],
    build: Callable[[str], str | bool],
) -> None:
    """Holds a user's task back unless the programs that it depends on have passed.

    What `calc_dep` gives is known too late to become a task, so it is built before the task's status is asked.
    """
    selectors: list[str] = []
    update_deps = task.update_deps

    def note_and_update(deps: dict[str, Any]) -> None:
        files, names = ([str(dependency) for dependency in deps.get(kind, ())] for kind in ("file_dep", "task_dep"))
        selectors.extend(filter(None, (*map(for_dependency, files), *map(as_selector, names))))
        update_deps(deps | {"task_dep": [name for name in names if not as_selector(name)]})

    def obstacle() -> str | None:
        if selectors and not build(" ".join(selectors)):
            return "what its calc_dep names did not build and pass"
        return why_withheld(filter(for_dependency, task.file_dep))

    task.update_deps = note_and_update
    task.meta = (task.meta or {}) | {_OBSTACLE: obstacle}


class TaskStates:
    """Stands before doit's database and answers for our tasks. Of those it stores only a result, for `result_dep`."""

    def __init__(self, tasks: list[Task], doits_own: Any) -> None:
        self._ours = {task.name: task.meta for task in tasks if _IS_CURRENT in (task.meta or {})}
        self._doits_own = doits_own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._doits_own, name)

    def get_status(self, task: Task, tasks: dict[str, Task], get_log: bool = False) -> DependencyStatus:
        status = DependencyStatus(get_log)
        if _OBSTACLE in (task.meta or {}) and (obstacle := task.meta[_OBSTACLE]()):
            status.status, status.error_reason = "error", obstacle
            return status
        if task.name not in self._ours:
            return self._doits_own.get_status(task, tasks, get_log)
        task.dep_changed = []
        if not self._ours[task.name][_IS_CURRENT]():
            status.add_reason("uptodate_false", (f"see `doit explain {task.name}`", [], {}))
        return status

    def status_is_ignore(self, task: Task) -> bool:
        return task.name not in self._ours and bool(self._doits_own.status_is_ignore(task))

    def get_values(self, name: str) -> dict[str, Any]:
        return {} if name in self._ours else self._doits_own.get_values(name)

    def remove(self, name: str) -> None:
        if name in self._ours:
            self._ours[name][_FORGET]()
        else:
            self._doits_own.remove(name)

    def remove_all(self) -> None:
        for hooks in self._ours.values():
            hooks[_FORGET]()
        self._doits_own.remove_all()
