"""Tasks for doit's own `list`, `info`, `clean` and `forget`, which look at a build without running it."""

import functools
import sys
from collections.abc import Iterable

from doit.task import Task as DoitTask

from toolchain.cli.doit.tasks import our_task
from toolchain.cli.errors import as_doits_error
from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine.graph.preview import Preview
from toolchain.engine.graph.task import Task
from toolchain.goals.build import Build
from toolchain.goals.context import Context, open_context
from toolchain.goals.main import goal_class, plan_goal
from toolchain.goals.verbs import VERBS, parse
from toolchain.pipeline import PIPELINE
from toolchain.reports.last_run import remove_last_run

_LIST_OPTIONS_THAT_NEED_CASES = {"--all", "-p", "--private"}


def tasks_to_inspect(command: str, wanted: list[str] | None, needed: list[str]) -> list[DoitTask]:
    """`wanted` is None when the command line names nothing. Models are listed only if the answer depends on them."""
    inspector, verbs = _Inspector(open_context(Workspace("."))), list(VERBS)
    if command == "list" and wanted is None:
        wanted = verbs
    detailed = command == "info" or (command == "list" and _LIST_OPTIONS_THAT_NEED_CASES & set(sys.argv))
    tasks: dict[str, DoitTask] = {}
    for selector in dict.fromkeys((*(wanted or ()), *needed, *verbs)):
        if selector in (wanted or ()) and selector not in verbs:
            inspector.goal(selector)  # Raises if it matches nothing.
        details = inspector.details(selector) if detailed and selector in (wanted or ()) else []
        tasks |= {task.name: task for task in details if task.name not in tasks}
        if selector not in tasks:
            tasks[selector] = inspector.selector_task(selector, [task.name for task in details if task.subtask_of])
    if command == "list" and wanted != verbs:  # Given a selector, `list` shows what it selects.
        for task in tasks.values():
            task.has_subtask = bool(task.task_dep)
    return list(tasks.values())


class _Inspector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._preview = Preview(context.scheduler)
        self.goal = functools.cache(as_doits_error()(lambda selector: plan_goal(selector, context)))

    def selector_task(self, selector: str, members: list[str]) -> DoitTask:
        return our_task(
            selector,
            task_dep=members,
            doc=VERBS[verb].purpose if (verb := parse(selector).verb) in VERBS else None,
            is_current=lambda: self._all_current(self.goal(selector).tasks()),
            forget=lambda: self._forget(self.goal(selector)),
            clean=[lambda dryrun: self._clean(selector, dryrun)],
        )

    def details(self, selector: str) -> list[DoitTask]:
        """A private doit task for each of ours, and a public one for each case and target of the selector."""
        verb = parse(selector).verb
        if goal_class(verb).has_many_tasks and selector == verb:
            return []
        goal: Build = self.goal(selector)
        tasks = [self._private_task(task) for task in goal.tasks()]
        for chain in goal.chains if verb in VERBS and not goal.has_many_tasks else ():
            name, own = f"{verb}:{chain.name}", list(chain.tasks.values())
            tasks.append(
                our_task(
                    name,
                    task_dep=[f"_{task.name}" for task in own],
                    subtask_of=None if name == selector else selector,
                    is_current=functools.partial(self._all_current, own),
                )
            )
        return tasks

    def _private_task(self, task: Task) -> DoitTask:
        taken = {feed.step: set[str]() for feed in task.step.feeds}
        for feed in task.step.feeds:
            taken[feed.step] |= feed.names
        written = PIPELINE[task.owner.stage].goal_writes
        return our_task(
            f"_{task.name}",
            task_dep=[f"_{need.name}" for need in task.needs],
            file_dep=[path for need in task.needs for path in _shown(need, taken.get(need.step, ()))],
            targets=_shown(task, task.outputs) + ([f"{BUILD}/{task.folder}/{written}"] if written else []),
            is_current=functools.partial(self._preview.is_current, task),
        )

    def _all_current(self, tasks: list[Task]) -> bool:
        return all(map(self._preview.is_current, tasks))

    def _forget(self, goal: Build) -> None:
        """A stage's private verb forgets that stage, and any other verb every stage that it runs."""
        verb, tasks = goal.selector.verb, self._preview.tasks_of(goal.build())
        steps = [task.step for task in tasks if verb in VERBS or f"_{task.owner.stage}" == verb]
        for action in filter(None, [self._preview.action(step) for step in steps]):
            self._context.scheduler.builder.store.forget(action.key())

    def _clean(self, selector: str, dryrun: bool) -> None:
        parsed, folder = parse(selector), self._context.scheduler.folder
        if own_folder := goal_class(parsed.verb).own_folder:
            folders = {own_folder}
        else:
            folders = self.goal(selector).folders() if parsed.parts else {""}
        if folders == {""} and not dryrun:
            remove_last_run(self._context.workspace.root)
        removed = [
            path for name in sorted(folders) for path in (folder.written_files if dryrun else folder.clean)(name)
        ]
        if count := sum(not path.endswith(".stamp") for path in removed):
            print(f"{'would remove' if dryrun else 'removed'} {count} files from {BUILD}/; the cache keeps them")


def _shown(task: Task, names: Iterable[str]) -> list[str]:
    """Numbered files are left out, since how many there are is known only after the task has run."""
    shows = task.layout.shows if task.layout else ()
    return [f"{BUILD}/{task.folder}/{name}" for name in sorted(names) if name in shows and "-N." not in name]
