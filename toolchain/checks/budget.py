"""What a program costs, against the budgets of the target and of the case."""

from collections.abc import Callable, Iterator

from toolchain.checks.evidence import Evidence
from toolchain.spec.result import NOT_MEASURED, LayerCost

_CONTRIBUTORS = 3


def budget(evidence: Evidence) -> Iterator[str]:
    limits, cost = evidence.check.limits, evidence.cost
    yield from _unmeasured(evidence)
    if limits.ram is not None and evidence.ram_bytes > limits.ram:
        layers = _largest_layers(cost.layers, lambda layer: layer.memory_bytes)
        fullest = f"; the NPU's memory is fullest at {layers}" if layers else ""
        yield _over(evidence.ram_bytes, limits.ram, "bytes of RAM", _parts(cost.ram) + fullest)
    if limits.flash is not None and evidence.flash_bytes > limits.flash:
        yield _over(evidence.flash_bytes, limits.flash, "bytes of flash", _parts(cost.flash))
    if limits.cycles is not None and (cycles := evidence.cycles or 0) > limits.cycles:
        layers = _largest_layers(cost.layers, lambda layer: layer.cycles)
        yield _over(cycles, limits.cycles, "cycles by Vela's estimate", f"most go to {layers}")
    if (use := evidence.executed.cpu_use) is None:
        return
    if limits.cpu_instructions is not None and use.instructions > limits.cpu_instructions:
        steps = sorted(use.steps, key=lambda step: -step.instructions)[:_CONTRIBUTORS]
        largest = ", ".join(f"{step.operator} ({step.instructions:,})" for step in steps)
        yield _over(use.instructions, limits.cpu_instructions, "CPU instructions", largest or "it has branches")
    if limits.method_pool is not None and use.method_pool_bytes > limits.method_pool:
        planned = f"the planned buffers take {evidence.lowered.planned_bytes:,}"
        yield _over(use.method_pool_bytes, limits.method_pool, "bytes in the method pool", planned)
    if limits.temp_pool is not None and use.temp_pool_bytes > limits.temp_pool:
        scratch = f"the NPU's scratch takes {evidence.compiled.scratch_bytes:,}"
        yield _over(use.temp_pool_bytes, limits.temp_pool, "bytes in the temp pool", scratch)


def _unmeasured(evidence: Evidence) -> Iterator[str]:
    """A budget that nothing measured was not kept."""
    limits = evidence.check.limits
    names = [name for name in ("cpu_instructions", "method_pool", "temp_pool") if getattr(limits, name) is not None]
    if names and evidence.executed.ran_on and not evidence.executed.cpu_use:
        yield f'the budget for {" and ".join(names)} {NOT_MEASURED}; only runner = "qemu" measures that'
    if limits.cycles is not None and evidence.cycles is None:
        advice = 'set it for the Ethos-U targets alone, as in on={"u55": Expect(max_cycles=...)}'
        yield f"the budget for cycles {NOT_MEASURED}, since nothing runs on an Ethos-U; {advice}"


def _over(needed: int, limit: int, unit: str, contributors: str) -> str:
    return f"needs {needed:,} {unit}, over the budget of {limit:,}: {contributors}"


def _parts(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} {size:,}" for name, size in sorted(sizes.items(), key=lambda part: -part[1]))


def _largest_layers(layers: list[LayerCost], size: Callable[[LayerCost], int]) -> str:
    largest = sorted(layers, key=lambda layer: -size(layer))[:_CONTRIBUTORS]
    return ", ".join(f"{layer.title} ({size(layer):,})" for layer in largest)
