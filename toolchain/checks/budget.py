"""What a program costs, against the budgets of the target and of the case."""

from collections.abc import Iterable, Iterator

from toolchain.checks.evidence import Evidence
from toolchain.spec.result import NOT_MEASURED

_CONTRIBUTORS = 3


def budget(evidence: Evidence) -> Iterator[str]:
    yield from _unmeasured(evidence)
    for name, (needed, limit) in evidence.cost.over(evidence.check.limits).items():
        unit, contributors = _explained(name, evidence)
        yield f"needs {needed:,} {unit}, over the budget of {limit:,}: {contributors}"


def _explained(limit: str, evidence: Evidence) -> tuple[str, str]:
    """The unit of a limit, and what takes the most of it."""
    cost, use = evidence.cost, evidence.executed.cpu_use
    fullest = _largest((layer.title, layer.memory_bytes) for layer in cost.layers)
    slowest = _largest((layer.title, layer.cycles) for layer in cost.layers)
    longest = _largest((step.operator, step.instructions) for step in (use.steps if use else ()))
    return {
        "ram": ("bytes of RAM", _parts(cost.ram) + (fullest and f"; the NPU's memory is fullest at {fullest}")),
        "flash": ("bytes of flash", _parts(cost.flash)),
        "cycles": ("cycles by Vela's estimate", f"most go to {slowest}"),
        "cpu_instructions": ("CPU instructions", longest or "it has branches"),
        "method_pool": ("bytes in the method pool", f"the planned buffers take {evidence.lowered.planned_bytes:,}"),
        "temp_pool": ("bytes in the temp pool", f"the NPU's scratch takes {evidence.compiled.scratch_bytes:,}"),
    }[limit]


def _unmeasured(evidence: Evidence) -> Iterator[str]:
    """A budget that nothing measured was not kept."""
    limits = evidence.check.limits
    names = [name for name in ("cpu_instructions", "method_pool", "temp_pool") if getattr(limits, name) is not None]
    if names and evidence.executed.ran_on and not evidence.executed.cpu_use:
        yield f'the budget for {" and ".join(names)} {NOT_MEASURED}; only runner = "qemu" measures that'
    if limits.cycles is not None and evidence.cost.cycles is None:
        advice = 'set it for the Ethos-U targets alone, as in on={"u55": Expect(max_cycles=...)}'
        cause = "it was compiled already" if evidence.compiled.costs else f"nothing runs on an Ethos-U; {advice}"
        yield f"the budget for cycles {NOT_MEASURED}, since {cause}"


def _parts(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} {size:,}" for name, size in sorted(sizes.items(), key=lambda part: -part[1]))


def _largest(sizes: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({size:,})" for name, size in sorted(sizes, key=lambda pair: -pair[1])[:_CONTRIBUTORS])
