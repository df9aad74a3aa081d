"""Steps as doit tasks. doit orders and runs them; whether they are stale is for their keys alone to say."""

from collections.abc import Callable
from typing import Any

from doit.dependency import DependencyStatus
from doit.task import Task

from toolchain.config.workspace import BUILD
from toolchain.engine.graph.step import Step

_IS_CURRENT = "lowerit is current"
_FORGET = "lowerit forget"


def known_files(step: Step, endings: tuple[str, ...] | None = None) -> list[str]:
    """How many delegates there are, and so their files, is known only after the step has run."""
    names = [name for name in step.stage.shown if name[0] != "." and (endings is None or name.endswith(endings))]
    return [f"{BUILD}/{step.folder}/{name}" for name in names]


def step_task(step: Step, work: Callable[[], bool], feeders: list[Step], **hooks: Any) -> Task:
    return our_task(
        step.name,
        actions=[work],
        task_dep=[feeder.name for feeder in feeders],
        file_dep=[path for feed in step.feeds for path in known_files(feed.step, feed.endings)],
        targets=known_files(step) + ([f"{BUILD}/{step.folder}/result.json"] if step.label == "check" else []),
        **hooks,
    )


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


class Ledger:
    """Stands where doit keeps its state. Our tasks have none there; the user's own go on to doit's database."""

    def __init__(self, tasks: list[Task], doits_own: Any = None) -> None:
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
        if self._doits_own is not None:
            self._doits_own.close()
