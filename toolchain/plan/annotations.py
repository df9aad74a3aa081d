"""Adds to a cached verdict what no key holds: source lines, modules, fixes and the first bad layer."""

import msgspec
from msgspec.structs import replace

from toolchain.engine.graph.scheduler import Scheduler
from toolchain.plan.chain import Chain
from toolchain.plan.remedies import fix_for
from toolchain.spec.diagnosis import BadLayer
from toolchain.spec.errors import BadPass
from toolchain.spec.result import NOT_MEASURED, Result, place
from toolchain.spec.stage_reports import Declined, Exported, Layer

_LEFT_IN_FLOAT = "the case's Quantization or tuning leaves it in float"


class _NotesOnNodes(msgspec.Struct):
    """What rewrite.json and quantize.json say of nodes that may end on the CPU."""

    declined: tuple[Declined, ...] = ()
    left_in_float: tuple[str, ...] = ()


def annotate(result: Result, bad: BadLayer | None, chain: Chain, scheduler: Scheduler) -> None:
    result.tuning, result.methods = chain.setup.tuning, chain.setup.case.methods
    result.problem = result.message if result.verdict == "fail" else None
    if result.fallbacks or bad:
        _add_layers(result, bad, chain, scheduler)


def add_bad_pass(result: Result, bad: BadPass) -> None:
    result.first_bad_pass = bad
    result.remedies.append(f"compare before-pass.txt and after-pass.txt in {result.dir}")
    result.message += f". The first bad pass is {bad.describe()}; {result.remedies[-1]}"


def advise_tuning(result: Result, chain: Chain) -> None:
    may_be_tuned = chain.setup.build.quantize and not chain.setup.case.test and not chain.setup.forced_runner
    if result.verdict == "fail" and result.blame in ("quantization", "budget") and may_be_tuned:
        if result.blame == "budget" and NOT_MEASURED in result.message:
            return
        result.remedies.append(f"`doit tune:{chain.name}` searches for settings that pass")
        result.message += f". {result.remedies[-1]}"


def _add_layers(result: Result, bad: BadLayer | None, chain: Chain, scheduler: Scheduler) -> None:
    layers, sources = outline_of(chain, scheduler)
    modules = {layer.node: layer.module or None for layer in layers}
    reports = [
        scheduler.read(chain.tasks[name], f"{name}.json") for name in ("rewrite", "quantize") if name in chain.tasks
    ]
    notes = [msgspec.json.decode(report or b"{}", type=_NotesOnNodes) for report in reports]
    fixes = {declined.node: declined.reason for found in notes for declined in found.declined}
    fixes |= {node: _LEFT_IN_FLOAT for found in notes for node in found.left_in_float}
    for number, fallback in enumerate(result.fallbacks):
        node = fallback.node or ""
        fix = fixes.get(node) or fix_for(fallback)
        result.fallbacks[number] = replace(fallback, source=sources.get(node), module=modules.get(node), fix=fix)
    if bad:
        result.first_bad_layer = bad = replace(bad, source=sources.get(bad.node))
        layer = f"{bad.node} ({bad.operator}){place(bad.module, bad.source)}"
        result.message += f". The first bad layer is {layer}: {bad.figures}. Remedy: {bad.remedy}"
        result.remedies.append(bad.remedy)


def outline_of(chain: Chain, scheduler: Scheduler) -> tuple[tuple[Layer, ...], dict[str, str]]:
    """The layers of the exported graph, and their source lines."""
    report, sources = (scheduler.read(chain.tasks["export"], name) for name in ("export.json", "sources.json"))
    layers = msgspec.json.decode(report, type=Exported).layers if report else ()
    lines = {}
    for node, source in msgspec.json.decode(sources or b"{}", type=dict[str, str]).items():
        path, _, rank = source.rpartition(":")
        lines[node] = f"{path}:{scheduler.builder.probes.code(path, 'model').line_at(int(rank))}"
    return layers, lines
