"""The file that a team commits: what each result was when they last accepted it."""

from pathlib import Path

import msgspec
from msgspec import Struct

from toolchain.config.json_files import load_versioned
from toolchain.spec.expect import Blame
from toolchain.spec.result import Cost, Result, Verdict, totals_of

FILE_NAME = "baseline.json"
FORMAT = 1
_NO_RESEMBLANCE_DB = -100.0


class Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    verdict: Verdict
    blame: Blame | None = None
    stage: str | None = None
    delegates: int | None = None
    cpu_ops: tuple[str, ...] = ()
    snr_db: float | None = None
    """None for a result that equals the float model's, too."""
    top1: float | None = None
    cycles: int | None = None
    ram_bytes: int | None = None
    flash_bytes: int | None = None
    non_finite: int = 0
    metric: float | None = None
    max_metric_drop: float = 0
    cpu_instructions: int | None = None
    method_pool_bytes: int | None = None
    temp_pool_bytes: int | None = None
    other_failures: tuple[Blame, ...] = ()

    @classmethod
    def of(cls, result: Result) -> "Entry":
        return cls(
            verdict=result.verdict,
            blame=result.blame,
            stage=result.stage,
            delegates=result.delegates,
            cpu_ops=tuple(result.cpu_ops),
            snr_db=_accuracy(result),
            top1=result.top1.get("executed"),
            non_finite=result.non_finite,
            metric=result.metric.get("executed"),
            max_metric_drop=result.metric.get("max_drop", 0),
            other_failures=tuple(result.other_failures),
            **totals_of(result),
        )

    @property
    def cost(self) -> Cost:
        return Cost(**totals_of(self))


def _accuracy(result: Result) -> float | None:
    """A result has no figure both when it is exact and when it is NaN, and only the first is good."""
    if any(pair.check == "overall" and pair.snr_db is None and pair.max_error != 0 for pair in result.comparisons):
        return _NO_RESEMBLANCE_DB
    return None if result.snr_db is None else round(result.snr_db, 1)


class Baseline(Struct, frozen=True, forbid_unknown_fields=True):
    format: int
    selectors: list[str]
    tools: dict[str, str]
    results: dict[str, Entry]

    def encode(self) -> bytes:
        """A line for each result, so that a review shows what changed and git can merge two updates."""

        def line(value: object) -> str:
            return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()

        def table(items: dict[str, str] | dict[str, Entry]) -> str:
            return "{\n" + ",\n".join(f"    {line(name)}: {line(items[name])}" for name in sorted(items)) + "\n  }"

        fields = {"format": line(self.format), "selectors": line(sorted(self.selectors))}
        fields |= {"tools": table(self.tools), "results": table(self.results)}
        return ("{\n" + ",\n".join(f'  "{name}": {text}' for name, text in fields.items()) + "\n}\n").encode()


def load_baseline(path: Path) -> Baseline | None:
    return load_versioned(path, Baseline, FORMAT, "a baseline") if path.exists() else None
