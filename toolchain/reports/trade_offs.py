"""A sweep's results as rows, with the best of them marked."""

from msgspec import Struct

from toolchain.config.sweep import Configuration
from toolchain.spec.result import Cost, Result


class Row(Struct, kw_only=True):
    """One of `rows` in sweep.json. Fields are only ever added."""

    name: str
    accelerator: str
    memory_mode: str | None
    verdict: str
    verified: bool
    """The program was executed, and every check but the budget held."""
    reason: str
    cycles: int | None
    seconds: float | None
    ram_bytes: int | None
    flash_bytes: int | None
    cpu_ops: list[str]
    within_budget: bool | None
    """None without a budget."""
    best: bool = False
    """No other row has less of cycles or RAM without more of the other."""
    best_for_npu: bool = False
    dir: str

    @property
    def cost(self) -> Cost:
        return Cost(self.seconds, cycles=self.cycles, ram_bytes=self.ram_bytes, flash_bytes=self.flash_bytes)


def rows_of(configurations: dict[str, Configuration], results: list[Result]) -> list[Row]:
    """The fastest first, and last those that have no figures."""
    rows = [_row(configurations[str(result.target)], result) for result in results]
    ranked = [row for row in rows if row.verified and row.cycles]
    # Cycles leave out the CPU, so a configuration that leaves more to it would look the better for it.
    fewest = min((len(row.cpu_ops) for row in ranked), default=0)
    costs = [(row, row.cost) for row in ranked]
    for row, cost in costs:
        better = [other for other, others_cost in costs if others_cost.beats(cost)]
        row.best = len(row.cpu_ops) == fewest and all(len(other.cpu_ops) > fewest for other in better)
        row.best_for_npu = all(other.accelerator != row.accelerator for other in better)
    return sorted(rows, key=lambda row: (not row.verified, not row.cycles, row.cost.rank))


def fastest(rows: list[Row]) -> Row | None:
    """The fastest of the rows that pass, their budget included, with the fewest operators on the CPU."""
    return min((row for row in rows if row.verdict == "pass"), key=lambda row: len(row.cpu_ops), default=None)


def _row(configuration: Configuration, result: Result) -> Row:
    npu, cost, budget = configuration.target.config.ethos_u, result.cost or Cost(), result.budget
    verified = result.ran_on is not None and (result.verdict == "pass" or result.blame == "budget")
    reason = f"{result.blame or result.stage or result.verdict}: {result.cause or result.message}"
    return Row(
        name=configuration.name,
        accelerator=str(npu.accelerator),
        memory_mode=npu.memory_mode,
        verdict=result.verdict,
        verified=verified,
        reason="" if verified else reason,
        cycles=cost.cycles,
        seconds=cost.seconds,
        ram_bytes=cost.ram_bytes,
        flash_bytes=cost.flash_bytes,
        cpu_ops=result.cpu_ops,
        within_budget=None if {budget.ram, budget.flash, budget.cycles} == {None} else not cost.over(budget),
        dir=result.dir,
    )
