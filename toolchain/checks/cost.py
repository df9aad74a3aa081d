"""What the whole program costs, over all its delegates."""

from collections import Counter

from toolchain.spec.result import Cost, LayerCost
from toolchain.spec.stage_reports import Compiled, Exported, Lowered


def total_cycles(lowered: Lowered, compiled: Compiled) -> int | None:
    return sum(compiled.costs[delegate].cycles for delegate in lowered.delegate_calls) if compiled.costs else None


def whole_cost(exported: Exported, lowered: Lowered, compiled: Compiled, flash_bytes: int) -> Cost:
    costs = compiled.costs
    calls = lowered.delegate_calls if costs else ()
    cycles, memory = Counter[str | None](), dict[str | None, int]()
    for delegate in calls:
        for step in costs[delegate].steps:
            node = lowered.origins[delegate].get(step.tensor)
            cycles[node] += step.cycles
            memory[node] = max(memory.get(node, 0), step.memory_bytes)
    known = {layer.node: layer for layer in exported.layers}
    layers = [
        LayerCost(name, one.operator, one.module, cycles.pop(name), memory[name])
        for name, one in known.items()
        if name in cycles
    ]
    if cycles:
        layers.append(
            LayerCost(None, "layout changes and copies", "", cycles.total(), max(memory[name] for name in cycles))
        )
    ram = {
        "planned buffers": lowered.planned_bytes,
        "scratch": compiled.scratch_bytes,
        "fast scratch": compiled.fast_scratch_bytes,
    }
    flash = {
        "NPU weights": sum(cost.weight_bytes for cost in costs),
        "NPU commands": sum(cost.command_bytes for cost in costs),
    }
    if compiled.constants_in_ram:  # They still take their room in flash, from which the firmware copies them.
        ram |= flash
    flash["the rest of the program"] = max(0, flash_bytes - sum(flash.values()))
    seconds = float(f"{sum(costs[delegate].seconds for delegate in calls):.6g}") if costs else None
    ram, flash = ({part: size for part, size in sizes.items() if size} for sizes in (ram, flash))
    return Cost(seconds, ram, flash, layers, lowered.cpu_work, compiled.npu)
