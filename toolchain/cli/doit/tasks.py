"""Our selectors and steps as doit tasks, beside the user's own. Their keys decide what is stale, and never doit."""

from collections.abc import Callable
from typing import Any

from doit.dependency import DependencyStatus
from doit.task import Task

_IS_CURRENT = "lowerit is current"
_FORGET = "lowerit forget"


def our_task(
    name: str,
    *,
    is_current: Callable[[], bool] = lambda: False,
    forget: Callable[[], None] = lambda: None,
    actions: list[Callable[[], bool]] | None = None,
    **fields: Any,
) -> Task:
    # doit captures output by swapping sys.stdout, which threads would race on.
    return Task(name, actions, io={"capture": False}, meta={_IS_CURRENT: is_current, _FORGET: forget}, **fields)


class TaskStates:
    """Takes the place of doit's database. It answers for our tasks, and passes the user's own on to that database."""

    def __init__(self, tasks: list[Task], doits_own: Any) -> None:
        self._ours = {task.name: task.meta for task in tasks if _IS_CURRENT in (task.meta or {})}
        self._doits_own = doits_own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._doits_own, name)

    def get_status(self, task: Task, tasks: dict[str, Task], get_log: bool = False) -> DependencyStatus:
        if task.name not in self._ours:
            return self._doits_own.get_status(task, tasks, get_log)
        status = DependencyStatus(get_log)
        task.dep_changed = []
        if not self._ours[task.name][_IS_CURRENT]():
            status.add_reason("uptodate_false", (f"see `doit explain {task.name}`", [], {}))
        return status

    def status_is_ignore(self, task: Task) -> bool:
        return task.name not in self._ours and bool(self._doits_own.status_is_ignore(task))

    def get_values(self, name: str) -> dict[str, Any]:
        return {} if name in self._ours else self._doits_own.get_values(name)

    def save_success(self, task: Task, result_hash: str | None = None) -> None:
        if task.name not in self._ours:
            self._doits_own.save_success(task, result_hash)

    def remove_success(self, task: Task) -> None:
        if task.name not in self._ours:
            self._doits_own.remove_success(task)

    def remove(self, name: str) -> None:
        if name in self._ours:
            self._ours[name][_FORGET]()
        else:
            self._doits_own.remove(name)

    def remove_all(self) -> None:
        for hooks in self._ours.values():
            hooks[_FORGET]()
        self._doits_own.remove_all()

    def close(self) -> None:
        self._doits_own.close()
