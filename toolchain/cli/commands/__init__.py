"""The commands that lowerit adds to doit. doit loads this module to print its help, so the work is imported late."""

from typing import Any

from doit.cmd_base import Command

from toolchain.cli.doit.parsing import asks_for_help, options_and_words
from toolchain.cli.doit.variables import watch_variables
from toolchain.cli.errors import guarded
from toolchain.spec.errors import UsageError


class _Command(Command):
    takes_selectors = False

    def parse_execute(self, in_args: list[str]) -> int:
        """doit's own takes no option after the first selector."""
        if asks_for_help(in_args):
            print(self.help())
            return 0
        return self.execute(*options_and_words(self.cmdparser, in_args, self.cmdparser.parse([])[0]))

    def execute(self, params: dict[str, Any], words: list[str]) -> int:
        return guarded(lambda: self.perform(params, self._checked(words)))

    def perform(self, params: dict[str, Any], words: list[str]) -> int | None:
        raise NotImplementedError

    def _checked(self, words: list[str]) -> list[str]:
        watch_variables().refuse_unread()
        if words and not self.takes_selectors:
            raise UsageError(f"`doit {self.name}` takes no argument, but got {words[0]}")
        return words


class Explain(_Command):
    doc_purpose = "say what would run, and which ingredient of its key changed"
    doc_usage = "[SELECTOR ...]"
    takes_selectors = True

    def perform(self, params: dict[str, Any], words: list[str]) -> int:
        from toolchain.cli.commands.explain import explain

        return explain(words or ["test"])


class Watch(_Command):
    doc_purpose = "build selectors again whenever something that they depend on changes"
    doc_usage = "[SELECTOR ...] [options of run]"
    takes_selectors = True

    def parse_execute(self, in_args: list[str]) -> int:
        return super().parse_execute(["--help"]) if asks_for_help(in_args) else self.execute({}, in_args)

    def perform(self, params: dict[str, Any], words: list[str]) -> int:
        from toolchain.cli.commands.watch import watch

        return watch(words)


class Crosscheck(_Command):
    doc_purpose = "execute Ethos-U cases on two runners, and compare their outputs"
    doc_usage = "[--runners A,B] [SELECTOR ...]"
    takes_selectors = True
    cmd_options = (
        {"name": "runners", "long": "runners", "default": "simulator,fvp", "help": "two of simulator, qemu and fvp"},
    )

    def perform(self, params: dict[str, Any], words: list[str]) -> int:
        from toolchain.cli.commands.crosscheck import crosscheck

        return crosscheck(words or ["execute"], params["runners"])


class Doctor(_Command):
    doc_purpose = "say what works on this machine, and how to get the rest"

    def perform(self, params: dict[str, Any], words: list[str]) -> int:
        from toolchain.cli.commands.doctor import doctor

        return doctor()


class Gc(_Command):
    doc_purpose = "shrink the cache, removing what was least recently used"
    cmd_options = (
        {
            "name": "max_size",
            "long": "max-size",
            "default": None,
            "help": "such as 2GiB [default: cache_size in lowerit.toml]",
        },
    )

    def perform(self, params: dict[str, Any], words: list[str]) -> None:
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


class Shutdown(_Command):
    doc_purpose = "stop the fork servers"

    def perform(self, params: dict[str, Any], words: list[str]) -> None:
        from toolchain.engine.workers import sockets

        stopped = sockets.retire(sockets.installation(), wait=10)
        print(f"Stopped {stopped} fork server{'s' * (stopped != 1)}." if stopped else "No fork server was running.")
