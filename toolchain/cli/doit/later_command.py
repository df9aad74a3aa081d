"""The base of the commands whose names a dodo.py may already use for a task."""

from typing import Any

from doit.cmdparse import CmdOption

from toolchain.cli.doit.parsing import asks_for_help, options_and_words
from toolchain.cli.errors import guarded
from toolchain.cli.loader import Loader
from toolchain.cli.run import Run
from toolchain.spec.errors import UsageError


class LaterCommand(Run):
    """A command that came after the first release. A dodo.py with a task of its name keeps that task."""

    own_options: tuple[dict[str, Any], ...] = ()

    def get_options(self) -> list[CmdOption]:
        return [CmdOption(option) for option in (*self._loader.cmd_options, *self.own_options)]

    def parse_execute(self, in_args: list[str]) -> int:
        if asks_for_help(in_args):
            print(self.help())
            return 0
        return guarded(lambda: self._dispatch(in_args))

    def perform(self, params: Any, words: list[str]) -> int:
        raise NotImplementedError

    def _dispatch(self, in_args: list[str]) -> int:
        if not isinstance(self._loader, Loader):
            raise UsageError(f"`doit {self.name}` needs a workspace; `lowerit init DIR` makes one")
        params = self.cmdparser.parse([])[0]
        params.update(self.opt_vals)
        self._loader.setup(params)
        if any(task.name == self.name for task in self._loader.users_tasks(self, [self.name])):
            return Run(self._loader, **self._kwargs).parse_execute([self.name, *in_args])
        self._loader.refuse_unread_variables()
        return self.perform(*options_and_words(self.cmdparser, in_args, params))
