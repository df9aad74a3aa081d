"""Operators and delegates against what the case expects."""

from collections.abc import Iterable, Iterator

from toolchain.checks.evidence import Evidence
from toolchain.spec.stage_reports import Fallback


def placement(evidence: Evidence) -> Iterator[str]:
    expect, lowered = evidence.expect, evidence.lowered
    for graph, wanted, present in (
        ("exported", expect.aten_ops, evidence.exported.operators),
        ("edge", expect.edge_ops, lowered.edge_operators),
    ):
        if missing := _unmatched(wanted or (), present):
            yield f"the {graph} graph has no {', '.join(missing)}; it has {', '.join(present) or 'no operator'}"

    if evidence.quantized is not None:
        count = evidence.quantized.quantize_nodes
        if count == 0 and (
            evidence.exported.has_float_input if expect.quantize_nodes is None else expect.quantize_nodes
        ):
            yield "the quantizer inserted no quantize node, so the model is still in float"
        if count > 0 and expect.quantize_nodes is False:
            yield f"expected no quantize node, found {count}"
    elif expect.quantize_nodes:
        yield "expected quantize nodes, but this target does not quantize"

    on_cpu = f"; on the CPU: {_describe(lowered.fallbacks)}" if lowered.fallbacks and expect.cpu_ops is None else ""
    if expect.delegates is None and lowered.delegates == 0:
        yield f"nothing was delegated{on_cpu}"
    if expect.delegates is not None and lowered.delegates != expect.delegates:
        yield f"expected {expect.delegates} delegates, found {lowered.delegates}{on_cpu}"

    if expect.cpu_ops is not None:
        on_the_cpu = [fallback.operator for fallback in lowered.fallbacks]
        expected = {operator for operator in on_the_cpu for written in expect.cpu_ops if _names(written, operator)}
        if unexpected := [fallback for fallback in lowered.fallbacks if fallback.operator not in expected]:
            yield f"not expected on the CPU: {_describe(unexpected)}"
        if delegated := _unmatched(expect.cpu_ops, on_the_cpu):
            names = sorted({applied.name for applied in evidence.quantized.rewrites}) if evidence.quantized else []
            advice = f"; if a rule kept it on the NPU, leave that out, as in without_rules={names}" * bool(names)
            yield f"expected on the CPU, but not there: {', '.join(delegated)}{advice}"

    if (own := evidence.check.board_kernels) is not None:
        for kernel in lowered.missing_kernels:
            if not any(_names(written, kernel.replace("::", ".")) for written in own):
                advice = f'compute it outside the model, or register your own and say kernels = ["{kernel}"]'
                yield f"a board cannot load the program, since ExecuTorch has no portable kernel {kernel}; {advice}"


def _names(written: str, operator: str) -> bool:
    """`add`, `add.Tensor`, `aten.add` and `torch.ops.aten.add.Tensor` all name `aten.add.Tensor`."""
    namespace, name, *overload = operator.split(".")
    parts = written.removeprefix("torch.ops.").replace("::", ".").split(".")
    return parts in ([name], [name, *overload], [namespace, name], [namespace, name, *overload])


def _unmatched(wanted: Iterable[str], present: Iterable[str]) -> list[str]:
    return [written for written in wanted if not any(_names(written, operator) for operator in present)]


def _describe(fallbacks: Iterable[Fallback]) -> str:
    reasons = {fallback.operator: fallback.reason for fallback in reversed(list(fallbacks))}
    return ", ".join(f"{name} ({reason.rstrip('. ')})" if reason else name for name, reason in sorted(reasons.items()))
