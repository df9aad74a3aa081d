"""doit's `run`, for workspaces. Workspaces name this class in their configuration, so it cannot move.

doit's own would take its exit status from its tasks, stop at the first failure, refuse options after a selector
and let a wildcard match nothing.
"""

import itertools
from typing import Any, TextIO

from doit.cmd_base import Command, DoitCmdBase
from doit.cmd_run import Run as DoitsRun
from doit.task import Task

from toolchain.cli.doit.builds import Builds
from toolchain.cli.doit.help import LIST_OF_VERBS, help_on
from toolchain.cli.doit.options import SHARED_OPTIONS, VERB_OPTIONS, build_options, given
from toolchain.cli.doit.parsing import asks_for_help, options_and_words
from toolchain.cli.errors import complain, guarded
from toolchain.cli.loader import Loader
from toolchain.config.workspace import Workspace
from toolchain.goals.verbs import VERBS, is_selector
from toolchain.spec.errors import BAD_USAGE, UsageError, suggestion
from toolchain.spec.names import matches


class Run(Command):
    name = "run"
    doc_purpose = f"run your tasks, or a verb as in `doit test:MODEL:TARGET`:{LIST_OF_VERBS}"
    doc_usage = "[VERB[:MODEL][:CASE][:TARGET] | TASK ...]"
    execute_tasks = True

    def __init__(self, task_loader: Loader, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._loader = task_loader
        self._kwargs = kwargs
        doits_own = (*DoitCmdBase.base_options, *task_loader.cmd_options, *DoitsRun.cmd_options)
        self.cmd_options = (*doits_own, *SHARED_OPTIONS, *VERB_OPTIONS)

    def parse_execute(self, in_args: list[str]) -> int:
        # After a task of the user's, -h may be that task's own option.
        if asks_for_help(list(itertools.takewhile(lambda word: word[0] == "-" or is_selector(word), in_args))):
            verbs = [verb for word in in_args if (verb := word.partition(":")[0]) in VERBS]
            print(help_on(verbs[0]) if verbs else self.help())
            return 0
        # The options after a task of the user's are that task's own.
        params, words = options_and_words(self, in_args, is_selector)
        return guarded(lambda: self.execute(params, words))

    def execute(self, params: Any, words: list[str]) -> int:
        self._loader.setup(params)
        params.update_defaults(self._loader.load_doit_config())
        if not isinstance(params["outfile"], str):
            return self._run(params, words)
        with open(params["outfile"], "w", encoding="utf-8") as file:
            params["outfile"] = file
            return self._run(params, words, file)

    def _run(self, params: Any, words: list[str], stream: TextIO | None = None) -> int:
        builds = Builds(Workspace("."), build_options(params), stream)
        users_tasks = self._loader.users_tasks(self, words)
        words = [self._loader.as_selector(word) or word for word in words or params.get("default_tasks") or ["test"]]
        if all(map(self._loader.as_selector, words)):
            self._loader.variables.refuse_unread()
            if given(params, "reporter") not in (None, "console"):
                raise UsageError("--reporter is for your own tasks; a verb writes its results to build/last-run.json")
            builds.build(words)
            return builds.finish()
        if params["shard"]:
            raise UsageError("--shard goes with selectors alone: a task of yours would take one shard's pass for all")
        self._refuse_unknown(words, users_tasks)
        status = self._run_with_users_tasks(params, words, builds)
        return max(builds.finish(), status)

    def _refuse_unknown(self, words: list[str], users_tasks: list[Task]) -> None:
        """Checks only the first word that is not a selector, since any after it may be that task's arguments."""
        word = next(word for word in words if not self._loader.as_selector(word))
        verb, tasks = word.partition(":")[0], [task.name for task in users_tasks]
        if verb not in tasks and not any(word in task.targets or matches(word, task.name) for task in users_tasks):
            known = [*VERBS, *tasks, *self._loader.cmd_names]
            hint = f" Did you mean test:{word}?" if verb in Workspace(".").models else suggestion(verb, known)
            raise UsageError(f"{word}: there is no verb, command or task {verb}.{hint}")

    def _run_with_users_tasks(self, params: Any, words: list[str], builds: Builds) -> int:
        """doit runs these in its usual way. Each selector among them, or in a task_dep, is a task that builds it."""

        def build(selectors: str) -> str | bool:
            try:
                return builds.build(selectors.split()) and builds.digest_of_the_last()
            except UsageError as error:
                builds.record.status = complain(str(error), BAD_USAGE)
                return False

        names: list[str] = []
        for are_selectors, group in itertools.groupby(words, lambda word: bool(self._loader.as_selector(word))):
            members = list(group)
            names += [" ".join(members)] if are_selectors else members
        self._loader.build = build
        params["par_type"] = "thread"  # The verdicts have to come back to this process.
        status = int(DoitsRun(task_loader=self._loader, **self._kwargs).execute(params, names))
        # doit calls it an error when a task is held back by a failed one.
        return builds.record.status or status
