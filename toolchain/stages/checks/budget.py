"""RAM, flash and cycles against the target's budget."""

from collections.abc import Iterator

from toolchain.stages.checks.evidence import Evidence


def budget(evidence: Evidence) -> Iterator[str]:
    limits = evidence.check.limits
    for needed, limit, unit in (
        (evidence.ram_bytes, limits.ram, "bytes of RAM"),
        (evidence.flash_bytes, limits.flash, "bytes of flash"),
        (evidence.cycles, limits.cycles, "cycles, by Vela's estimate"),
    ):
        if needed is not None and limit is not None and needed > limit:
            yield f"needs {needed:,} {unit}; the budget is {limit:,}"
