"""The commands that lowerit adds to doit. doit loads this module to print its help, so the work is imported late."""

import importlib
from typing import Any

from doit.cmd_base import Command

from toolchain.cli.doit.parsing import asks_for_help, option, options_and_words
from toolchain.cli.doit.variables import Variables, watch_variables
from toolchain.cli.errors import guarded
from toolchain.spec.errors import UsageError


class OurCommand(Command):
    """The base of the commands that doit lacks. A command whose `doc_usage` is empty takes no argument."""

    reads_dodo = True
    """Whether the command goes to the folder of dodo.py and loads its tasks, which refuses any with a taken name."""
    cmd_options: tuple[dict[str, Any], ...] = ()

    def __init__(self, task_loader: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._loader = task_loader
        if self.reads_dodo:
            self.cmd_options = (*task_loader.cmd_options, *self.cmd_options)

    def parse_execute(self, in_args: list[str]) -> int:
        if asks_for_help(in_args):
            print(self.help())
            return 0
        return guarded(lambda: self.execute(*self.parse(in_args)))

    def parse(self, in_args: list[str]) -> tuple[Any, list[str]]:
        params, words = options_and_words(self, in_args)
        if words and not self.doc_usage:
            raise UsageError(f"`doit {self.name}` takes no argument, but got {words[0]}")
        (self._read_dodo(params) if self.reads_dodo else watch_variables()).refuse_unread()
        return params, words

    def execute(self, params: dict[str, Any], words: list[str]) -> Any:
        """Unless a command overrides this, its work is `run` in the module of its name."""
        return importlib.import_module(f"{__name__}.{self.name}").run(params, words)

    def _read_dodo(self, params: Any) -> Variables:
        from toolchain.cli.loader import Loader

        # With -k or -f from a subfolder, doit has its own loader, and dodo.py starts it again with ours.
        if isinstance(self._loader, Loader) or params["seek_file"] or params["dodoFile"] != "dodo.py":
            self._loader.setup(params)
        if not isinstance(self._loader, Loader):
            raise UsageError(f"`doit {self.name}` needs a workspace; `lowerit init DIR` makes one")
        self._loader.users_tasks(self, [])
        return self._loader.variables


class Explain(OurCommand):
    doc_purpose = "say what would run, and which ingredient of its key changed"
    doc_usage = "[SELECTOR ...]"


class Watch(OurCommand):
    doc_purpose = "build selectors again whenever something that they depend on changes"
    doc_usage = "[SELECTOR ...] [options of run]"
    reads_dodo = False

    def parse(self, in_args: list[str]) -> tuple[Any, list[str]]:
        """The arguments go to each build as they are."""
        watch_variables().refuse_unread()
        return {}, in_args


class Crosscheck(OurCommand):
    doc_purpose = "execute Ethos-U cases on two runners, and compare their outputs"
    doc_usage = "[--runners A,B] [SELECTOR ...]"
    cmd_options = (option("runners", str, "two of simulator, qemu and fvp", "simulator,fvp"),)


class Doctor(OurCommand):
    doc_purpose = "say what works on this machine, and how to get the rest"
    reads_dodo = False


class Gc(OurCommand):
    doc_purpose = "shrink the cache, removing what was least recently used"
    reads_dodo = False
    cmd_options = (option("max_size", str, "such as 2GiB [default: cache_size in lowerit.toml]"),)

    def execute(self, params: dict[str, Any], words: list[str]) -> None:
        from pathlib import Path

        from toolchain.config.settings import load_settings
        from toolchain.engine.cache.garbage import collect
        from toolchain.engine.cache.store import Store, default_location
        from toolchain.spec.sizes import format_size, parse_size

        try:
            limit = parse_size(load_settings(Path()).cache_size if params["max_size"] is None else params["max_size"])
        except ValueError as error:
            raise UsageError(f"--max-size: {error}") from None
        store = Store(default_location())
        done = collect(store, limit)
        print(f"Freed {format_size(done.freed_bytes)} ({done.removed_actions} actions) in {store.location}.")
        print(
            f"It holds {format_size(done.kept_bytes)} ({done.kept_actions} actions); the limit is {format_size(limit)}."
        )


class Shutdown(OurCommand):
    doc_purpose = "stop the fork servers"
    reads_dodo = False

    def execute(self, params: dict[str, Any], words: list[str]) -> None:
        from toolchain.engine.workers import sockets

        stopped = sockets.retire(sockets.installation(), wait=10)
        print(f"Stopped {stopped} fork server{'s' * (stopped != 1)}." if stopped else "No fork server was running.")
