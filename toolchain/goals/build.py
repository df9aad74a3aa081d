"""The goal of `export` and `execute`, and the base of all others: build as far as one stage."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from toolchain.engine.graph.goal import Rounds
from toolchain.engine.graph.task import Task
from toolchain.goals.context import Context
from toolchain.goals.verbs import EVERY_VERB
from toolchain.plan.chain import Chain
from toolchain.plan.selection import Selector, select
from toolchain.reports.run_record import RunRecord
from toolchain.spec.errors import ERROR, FAILURE
from toolchain.spec.result import Result, nothing_ran


class Build:
    """A goal plans when it is made, asks for tasks in `build`, and writes what it found in `conclude`.

    `build` changes no file itself, since `doit explain` and `doit graph` run it against the cache alone.
    """

    own_folder: str | None = None
    """If set, it is the only folder below build/ that `doit clean` empties for this verb."""
    has_many_tasks = False
    """`doit list` shows its tasks only for a selector that narrows it."""
    announces_failures = True
    """A check that has failed is said at once, while the case's slow stages still run."""

    def __init__(self, selector: Selector, context: Context) -> None:
        """Lists the selected models where that is stale, and runs nothing else."""
        self.selector, self.context = selector, context
        self.last_stage = EVERY_VERB[selector.verb].last_stage
        self.selection = self.unsharded = select(selector, context.workspace, context.listings.of)
        if shard := context.options.shard:
            picks = [pick for pick in self.selection.picks if shard.holds(pick.model, pick.case.name)]
            self.selection = replace(self.selection, picks=picks)
        self.chains = self.plan()

    def plan(self) -> list[Chain]:
        planner, picks = self.context.planner, self.selection.picks if self.last_stage != "list" else ()
        return [planner.chain(planner.setup(pick), self.last_stage) for pick in picks]

    def tasks(self) -> list[Task]:
        """The tasks that are known before anything is built."""
        listings = map(self.context.planner.list_task, self.selection.listings)
        return list(dict.fromkeys((*listings, *(task for chain in self.chains for task in chain.tasks.values()))))

    def build(self) -> Rounds[None]:
        yield self.tasks()

    def result_of(self, chain: Chain) -> Result | None:
        return self.context.results.of_chain(chain)

    def results(self) -> Iterator[Result]:
        yield from self.model_errors()
        yield from filter(None, map(self.result_of, self.chains))

    def model_errors(self) -> Iterator[Result]:
        context = self.context
        for model in (model for model, listing in self.selection.listings.items() if listing is None):
            mistake = context.listings.misnamed_targets.get(model)
            if result := context.results.of_model_task(context.planner.list_task(model), mistake):
                yield result

    def fails_the_run(self, result: Result) -> bool:
        return result.fails_the_run(strict=self.context.options.strict or self.selection.names_target)

    def conclude(self, record: RunRecord) -> int:
        """Returns the exit status."""
        unreached = sum(chain.is_unreached(self.context.scheduler.outcomes) for chain in self.chains)
        record.unreached += unreached
        status = FAILURE if unreached else 0
        for result in (results := list(self.results())):
            self.note(result, record)
            if self.fails_the_run(result):
                status = max(status, ERROR if result.verdict == "error" else FAILURE)
        # A shard may well hold only such cases, and `doit merge` judges the whole.
        if len(results) >= len(self.chains) and nothing_ran(results) and not self.context.options.shard:
            record.closing_lines.append(f"Nothing ran for {self.selector.text}.")
            status = max(status, FAILURE)
        return status

    def note(self, result: Result, record: RunRecord) -> None:
        record.add(result, self.selector.verb)

    @classmethod
    def after_all(cls, goals: "Sequence[Build]", record: RunRecord) -> None:
        """Is called once for each kind of goal, when all the goals of a command have concluded."""

    def folders(self) -> set[str]:
        """The folders below build/ that `doit clean` empties for a selector with parts."""
        depth = 3 if self.selection.names_target else 2
        return {"/".join(chain.folder.split("/")[:depth]) for chain in self.chains}
