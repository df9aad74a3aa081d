"""A sweep's results as rows, with the best of them marked."""

from msgspec import Struct

from toolchain.config.sweep import Configuration
from toolchain.spec.result import Result


class Row(Struct, kw_only=True):
    """One of `rows` in sweep.json. Fields are only ever added."""

    name: str
    accelerator: str
    memory_mode: str | None
    verdict: str
    verified: bool
    """It was executed, and every check but the budget held."""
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


def rows_of(configurations: dict[str, Configuration], results: list[Result]) -> list[Row]:
    """The fastest first, and last those that have no figures."""
    rows = [_row(configurations[str(result.target)], result) for result in results]
    ranked = [row for row in rows if row.verified and row.cycles]
    # Cycles leave out the CPU, so a configuration that leaves more to it would look the better for it.
    fewest = min((len(row.cpu_ops) for row in ranked), default=0)
    rivals = [row for row in ranked if len(row.cpu_ops) == fewest]
    for row in ranked:
        row.best = len(row.cpu_ops) == fewest and not _is_beaten(row, rivals)
        row.best_for_npu = not _is_beaten(row, [other for other in ranked if other.accelerator == row.accelerator])
    return sorted(rows, key=lambda row: (not row.verified, not row.cycles, row.cycles or 0, row.ram_bytes or 0))


def fastest(rows: list[Row]) -> Row | None:
    """The fastest of the rows that pass, their budget included, with the fewest operators on the CPU."""
    return min((row for row in rows if row.verdict == "pass"), key=lambda row: len(row.cpu_ops), default=None)


def _row(configuration: Configuration, result: Result) -> Row:
    npu, budget = configuration.target.config.ethos_u, result.budget
    pairs = ((result.ram_bytes, budget.ram), (result.flash_bytes, budget.flash), (result.cycles, budget.cycles))
    limited = [(used or 0) <= limit for used, limit in pairs if limit is not None]
    verified = result.ran_on is not None and (result.verdict == "pass" or result.blame == "budget")
    return Row(
        name=configuration.name,
        accelerator=str(npu.accelerator),
        memory_mode=npu.memory_mode,
        verdict=result.verdict,
        verified=verified,
        reason=""
        if verified
        else f"{result.blame or result.stage or result.verdict}: {result.cause or result.message}",
        cycles=result.cycles,
        seconds=result.cost.seconds if result.cost else None,
        ram_bytes=result.ram_bytes,
        flash_bytes=result.flash_bytes,
        cpu_ops=result.cpu_ops,
        within_budget=all(limited) if limited else None,
        dir=result.dir,
    )


def _is_beaten(row: Row, rivals: list[Row]) -> bool:
    own = (row.cycles or 0, row.ram_bytes or 0)
    others = ((other.cycles or 0, other.ram_bytes or 0) for other in rivals)
    return any(other != own and other[0] <= own[0] and other[1] <= own[1] for other in others)
