"""Tasks for doit's own `list`, `info`, `clean` and `forget`, which look at a build without running it."""

import functools
import sys

from doit.task import Task

from toolchain.cli.errors import as_doits_error
from toolchain.cli.tasks import our_task, step_task
from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine.graph.preview import Foresight
from toolchain.engine.graph.step import Step
from toolchain.plan.selector import VERBS, parse
from toolchain.plan.session import Goal, Options, Session
from toolchain.reports.last_run import remove_last_run

_LIST_OPTIONS_THAT_NEED_CASES = {"--all", "-p", "--private"}


def tasks_to_inspect(command: str, wanted: list[str] | None, needed: list[str], taken: list[str]) -> list[Task]:
    """`wanted` is None when the command line names nothing. Models are listed only if the answer depends on them."""
    inspector = _Inspector(Session(Workspace("."), Options()))
    verbs = [verb for verb in VERBS if verb not in taken]
    if command == "list" and wanted is None:
        wanted = verbs
    detailed = command == "info" or (command == "list" and _LIST_OPTIONS_THAT_NEED_CASES & set(sys.argv))
    tasks: dict[str, Task] = {}
    for selector in dict.fromkeys((*(wanted or ()), *needed, *verbs)):
        if selector in (wanted or ()) and selector not in verbs:
            inspector.goal(selector)  # Raises if it matches nothing.
        # A sweep has dozens of steps for every case, so they are listed only for a selector that narrows it.
        details = inspector.details(selector) if detailed and selector in (wanted or ()) and selector != "sweep" else []
        tasks |= {task.name: task for task in details if task.name not in tasks}
        if selector not in tasks:
            tasks[selector] = inspector.selector_task(selector, [task.name for task in details if task.subtask_of])
    if command == "list" and wanted != verbs:  # Given a selector, `list` shows what it selects.
        for task in tasks.values():
            task.has_subtask = bool(task.task_dep)
    return list(tasks.values())


class _Inspector:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._foresight = Foresight(session.builder)
        self.goal = functools.cache(as_doits_error()(lambda selector: session.plan(parse(selector))))

    def selector_task(self, selector: str, members: list[str]) -> Task:
        return our_task(
            selector,
            task_dep=members,
            doc=VERBS[verb].purpose if (verb := parse(selector).verb) in VERBS else None,
            is_current=lambda: self._all_current(self.goal(selector).steps),
            forget=lambda: self._forget(self.goal(selector)),
            clean=[lambda dryrun: self._clean(selector, dryrun)],
        )

    def details(self, selector: str) -> list[Task]:
        """A task for each step, and one for each case and target that the selector stands for."""
        goal: Goal = self.goal(selector)
        tasks = [
            step_task(
                step,
                lambda: False,
                [feed.step for feed in step.feeds],
                is_current=functools.partial(self._foresight.is_current, step),
            )
            for step in goal.steps
        ]
        for chain in goal.chains if goal.selector.verb in VERBS else ():
            name, steps = f"{goal.selector.verb}:{chain.name}", [*chain.steps.values(), *chain.extras.values()]
            tasks.append(
                our_task(
                    name,
                    task_dep=[step.name for step in steps],
                    subtask_of=None if name == selector else selector,
                    is_current=functools.partial(self._all_current, steps),
                )
            )
        return tasks

    def _all_current(self, steps: list[Step]) -> bool:
        return all(map(self._foresight.is_current, steps))

    def _forget(self, goal: Goal) -> None:
        """A stage's own task forgets that stage; a verb, every stage up to it."""
        verb = goal.selector.verb
        steps = [step for step in goal.steps if verb in VERBS or step.stage.name == verb[1:]]
        for action in [self._foresight.action(step) for step in steps]:
            if action:
                self._session.store.forget(action.key())

    def _clean(self, selector: str, dryrun: bool) -> None:
        parsed, folder = parse(selector), self._session.builder.folder
        if parsed.verb in ("wrappers", "report"):
            folders = {f"_{parsed.verb}"}
        elif not parsed.parts:
            folders = {""}
        else:
            goal: Goal = self.goal(selector)
            depth = 3 if goal.selection.names_target else 2
            folders = {"/".join(chain.folder.split("/")[:depth]) for chain in goal.chains}
            folders |= {sweep.folder for sweep in goal.sweeps}
        if folders == {""} and not dryrun:
            remove_last_run(self._session.workspace.root)
        removed = [
            path for name in sorted(folders) for path in (folder.written_files if dryrun else folder.clean)(name)
        ]
        if count := sum(not path.endswith(".stamp") for path in removed):
            print(f"{'would remove' if dryrun else 'removed'} {count} files from {BUILD}/; the cache keeps them")
