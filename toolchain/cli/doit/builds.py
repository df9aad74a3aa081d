"""The builds of one `doit run`. There are several when the user's own tasks run between selectors."""

import contextlib
import os
import sys
from typing import TextIO

import msgspec

from toolchain.config.workspace import BUILD, Workspace
from toolchain.engine import files
from toolchain.engine.cache.digests import digest_bytes
from toolchain.goals.build import Build
from toolchain.goals.context import Options, open_context
from toolchain.goals.main import build
from toolchain.goals.verbs import VERBS
from toolchain.reports.last_run import LastRun
from toolchain.reports.run_record import RunRecord
from toolchain.spec.sizes import format_size, parse_size


class Builds:
    def __init__(self, workspace: Workspace, options: Options, stream: TextIO | None = None) -> None:
        self._workspace = workspace
        self._options = options
        self._goals: list[Build] = []
        given = (option for verb in VERBS.values() for option in verb.options if option.name in options.of_verbs)
        prints_a_file = any(option.prints_a_file for option in given)
        if prints_a_file:
            _ignore_own_output(workspace)
        self.record = RunRecord(workspace.root, stream or (sys.stderr if prints_a_file else sys.stdout))
        if options.shard:
            from toolchain.reports.shard_files import FOLDER, file_name

            with contextlib.suppress(OSError):  # An earlier run's file must not pass for this one's.
                files.remove(f"{workspace.root}/{BUILD}/{FOLDER}/{file_name(options.shard)}")

    def build(self, selectors: list[str]) -> bool:
        """Looks at the workspace afresh, since a user's task may have changed it. Returns whether all passed."""
        goals, status = build(selectors, open_context(self._workspace, self._options), self.record)
        self._goals += goals
        return status == 0

    def digest_of_the_last(self) -> str:
        """The digest changes whenever one of the files of the last build does."""
        outcomes = self._goals[-1].context.scheduler.outcomes
        made = {task.name: outcome.record.outputs for task, outcome in outcomes.items() if outcome.record}
        return digest_bytes(msgspec.json.encode(made, order="sorted"))

    def finish(self) -> int:
        run = self.record.last_run()
        if self._options.trace:
            self.record.write_trace()
        if self._options.shard:
            self.record.closing_lines.append(self._write_shard(run))
        if any(action.outcome in ("ran", "fetched") for action in run.actions):
            self._limit_the_cache()
        self.record.print_and_write(run)
        return self.record.status

    def _limit_the_cache(self) -> None:
        from toolchain.engine.cache.garbage import keep_within

        schedulers = {goal.context.scheduler for goal in self._goals}
        outcomes = (outcome for scheduler in schedulers for outcome in scheduler.outcomes.values())
        new = (outcome.record for outcome in outcomes if outcome.record and outcome.status != "cached")
        added = {digest for record in new for digest in record.blobs}
        limit = parse_size(self._workspace.settings.cache_size)
        with contextlib.suppress(OSError):  # The cache may be read-only, or its disk full.
            if schedulers and (done := keep_within(schedulers.pop().builder.store, limit, added)):
                freed = f"Freed {format_size(done.freed_bytes)} of the cache"
                self.record.closing_lines.append(f"{freed}, to keep it within cache_size, {format_size(limit)}.")

    def _write_shard(self, run: LastRun) -> str:
        from toolchain.plan.shard_sources import sources_of
        from toolchain.reports.shard_files import Summary, write_shard

        record, context = self.record, self._goals[0].context
        assert context.options.shard is not None
        wholes = [goal.unsharded for goal in self._goals]
        selectors = [goal.selector.verb for goal in self._goals]
        selectors += (repr(context.planner.model_file(model)) for whole in wholes for model in whole.listings)
        selectors += (
            repr(tunings) for whole in wholes for model in whole.listings if (tunings := context.planner.tunings(model))
        )
        targets = {pick.target.name: pick.target for whole in wholes for pick in whole.picks}
        sources = sources_of(context.scheduler.outcomes, targets.values(), context.scheduler.builder.probes)
        summary = Summary(run, record.verbs, record.unreached, record.details)
        return write_shard(summary, context.options.shard, wholes, selectors, sources, context.scheduler.folder)


def _ignore_own_output(workspace: Workspace) -> None:
    """With `> targets/new.toml`, the shell makes an empty target file before we start."""
    with contextlib.suppress(OSError, ValueError):
        output = os.fstat(sys.stdout.fileno())
        for path in (workspace.root / "targets").glob("*.toml"):
            if os.path.samestat(path.stat(), output):
                workspace.targets.ignore(path)
