"""Adds to a cached verdict what no key holds: source lines, modules, fixes and the first bad layer."""

import msgspec
from msgspec.structs import replace

from toolchain.engine.graph.scheduler import Scheduler
from toolchain.plan.chain import Chain
from toolchain.plan.remedies import fix_for
from toolchain.spec.diagnosis import BadLayer
from toolchain.spec.result import NOT_MEASURED, Result, place
from toolchain.spec.stage_reports import Exported, Layer, Quantized


def annotate(result: Result, bad: BadLayer | None, chain: Chain, scheduler: Scheduler) -> None:
    result.tuning = chain.setup.tuning
    result.problem = result.message if result.verdict == "fail" else None
    if result.fallbacks or bad:
        _add_layers(result, bad, chain, scheduler)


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
    report = scheduler.read(chain.tasks["quantize"], "quantize.json") if "quantize" in chain.tasks else None
    in_float = msgspec.json.decode(report, type=Quantized).left_in_float if report else ()
    result.fallbacks = [
        replace(one, source=sources.get(one.node or ""), module=modules.get(one.node or ""), fix=fix_for(one, in_float))
        for one in result.fallbacks
    ]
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
