"""RAM, flash and cycles against the budgets of the target and of the case."""

from collections.abc import Callable, Iterator

from toolchain.checks.evidence import Evidence
from toolchain.spec.result import LayerCost

_CONTRIBUTORS = 3


def budget(evidence: Evidence) -> Iterator[str]:
    limits, cost = evidence.check.limits, evidence.cost
    if limits.ram is not None and evidence.ram_bytes > limits.ram:
        layers = _largest_layers(cost.layers, lambda layer: layer.memory_bytes)
        fullest = f"; the NPU's memory is fullest at {layers}" if layers else ""
        yield _over(evidence.ram_bytes, limits.ram, "bytes of RAM", _parts(cost.ram) + fullest)
    if limits.flash is not None and evidence.flash_bytes > limits.flash:
        yield _over(evidence.flash_bytes, limits.flash, "bytes of flash", _parts(cost.flash))
    if limits.cycles is not None and (cycles := evidence.cycles or 0) > limits.cycles:
        layers = _largest_layers(cost.layers, lambda layer: layer.cycles)
        yield _over(cycles, limits.cycles, "cycles by Vela's estimate", f"most go to {layers}")


def _over(needed: int, limit: int, unit: str, contributors: str) -> str:
    return f"needs {needed:,} {unit}, over the budget of {limit:,}: {contributors}"


def _parts(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} {size:,}" for name, size in sorted(sizes.items(), key=lambda part: -part[1]))


def _largest_layers(layers: list[LayerCost], size: Callable[[LayerCost], int]) -> str:
    largest = sorted(layers, key=lambda layer: -size(layer))[:_CONTRIBUTORS]
    return ", ".join(f"{layer.title} ({size(layer):,})" for layer in largest)
