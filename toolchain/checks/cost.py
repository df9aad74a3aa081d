"""What the whole program costs, over all its delegates."""

import re
from collections import Counter

from toolchain.spec.result import Cost, LayerCost
from toolchain.spec.stage_reports import Compiled, CpuUse, Exported, Lowered

_LAYOUT, _UNTRACED = "layout changes and copies", "operators of no known layer"
_CHANGES_LAYOUT = re.compile(r"aten\.(permute|transpose|t\.|swap|move|view|reshape|(un)?flatten|(un)?squeeze|pixel_)")


def whole_cost(exported: Exported, lowered: Lowered, compiled: Compiled, flash_bytes: int, use: CpuUse | None) -> Cost:
    costs = compiled.costs
    calls = lowered.delegate_calls if costs else ()
    layers = _layer_costs(exported, lowered, compiled) if costs else []
    ram, flash = ram_parts(lowered, compiled), _constants(compiled)
    flash["the rest of the program"] = max(0, flash_bytes - sum(flash.values()))
    seconds = float(f"{sum(costs[delegate].seconds for delegate in calls):.6g}") if compiled.npu else None
    ram, flash = ({part: size for part, size in sizes.items() if size} for sizes in (ram, flash))
    cycles = sum(costs[delegate].cycles for delegate in calls) if compiled.npu else None
    on_qemu = (use.instructions, use.method_pool_bytes, use.temp_pool_bytes) if use else ()
    totals = (cycles, sum(ram.values()), flash_bytes, *on_qemu)
    return Cost(seconds, ram, flash, layers, lowered.cpu_work, compiled.npu, *totals)


def ram_parts(lowered: Lowered, compiled: Compiled) -> dict[str, int]:
    """What the program's bundle needs. Without a runtime, inputs and outputs may lie in the NPU's scratch."""
    buffers = lowered.planned_bytes if lowered.own_bytes is None else lowered.own_bytes
    ram = {"planned buffers": buffers, "scratch": compiled.scratch_bytes, "fast scratch": compiled.fast_scratch_bytes}
    # They still take their room in flash, from which the firmware copies them.
    return ram | (_constants(compiled) if compiled.constants_in_ram else {})


def _constants(compiled: Compiled) -> dict[str, int]:
    return {
        "NPU weights": sum(cost.weight_bytes for cost in compiled.costs),
        "NPU commands": sum(cost.command_bytes for cost in compiled.costs),
    }


def _layer_costs(exported: Exported, lowered: Lowered, compiled: Compiled) -> list[LayerCost]:
    known = {layer.node: layer for layer in exported.layers}
    on_cpu = {fallback.node for fallback in lowered.fallbacks}
    cycles, memory, products = Counter[str](), Counter[str](), Counter[str]()
    for delegate in lowered.delegate_calls:
        for step in compiled.costs[delegate].steps:
            layer = known.get(lowered.origins[delegate].get(step.tensor, ""))
            # A transpose that brings a convolution's input into the NPU's order has that convolution as its origin.
            is_unasked = step.kind == "layout" and not (layer and _CHANGES_LAYOUT.match(layer.operator))
            if is_unasked or (step.kind != "arithmetic" and (layer is None or layer.node in on_cpu)):
                owner = _LAYOUT
            else:
                owner = layer.node if layer else _UNTRACED
            cycles[owner] += step.cycles
            products[owner] += step.multiply_adds
            memory[owner] = max(memory[owner], step.memory_bytes)
    layers = [
        LayerCost(name, one.operator, one.module, cycles[name], memory[name], products[name])
        for name, one in known.items()
    ]
    layers += (LayerCost(None, name, "", cycles[name], memory[name], products[name]) for name in (_UNTRACED, _LAYOUT))
    return [one for one in layers if one.cycles]
