"""quantize: a float graph to a quantized one, and that graph's outputs."""

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from executorch.backends.arm.quantizer import arm_quantizer
from executorch.backends.transforms.duplicate_dynamic_quant_chain import DuplicateDynamicQuantChainPass
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule

from toolchain.checks.arrays import save_outputs
from toolchain.engine.job import Job
from toolchain.internals import lowering
from toolchain.internals.speedups import tracing
from toolchain.internals.speedups.passes import faster_passes
from toolchain.spec.errors import DataError, UserError, suggestion
from toolchain.spec.params import CONFIG_MAKERS, Quantize, QuantizeRule
from toolchain.spec.stage_reports import AppliedRewrite, Grid, Quantized
from toolchain.stages import rewrites
from toolchain.stages.common import compile_specs, graphs
from toolchain.stages.common.samples import copied, evaluate, read_samples, read_with_progress

_NARROWEST_INT8_SCALE = 2**-16


def run(job: Job) -> None:
    params = job.params(Quantize)
    program = graphs.load_graph(job.inputs["graph.pt2"])
    converted, warnings = (
        graphs.runnable(program),
        ["the model came quantized, so there is no float model to hold it against"],
    )
    applied: tuple[AppliedRewrite, ...] = ()
    if not any(graphs.is_quantization(node) for _, node in graphs.all_nodes(converted)):
        if applied := rewrites.apply(rewrites.FOR_A_U55 if params.u55_rewrites else (), converted):
            converted = _traced_and_evaluated(converted, program, job)
        calibration = _Calibration(job, program)
        with _naming_non_finite_weights(program):
            converted = _quantize(converted, calibration, params)
        graphs.restore_origins(program.graph_module, converted)
        warnings = [*calibration.warnings(), *_collapsed_ranges(converted)]

    samples = graphs.as_arguments(program, read_with_progress(job, job.inputs["inputs.samples"]))
    save_outputs(job.outputs / "quantized.npz", evaluate(converted, samples))
    # After the outputs were taken, so that `lowering` holds these rewrites to account too.
    applied += rewrites.apply(rewrites.AFTER_QUANTIZATION if params.rewrites else (), converted)
    example = next(graphs.as_arguments(program, read_samples(job.inputs["inputs.samples"])))
    quantized = tracing.export(tracing.ready_to_export(converted), example)
    names = (graphs.operator_name(node) or "" for _, node in graphs.all_nodes(quantized.graph_module))
    facts = Quantized(
        quantize_nodes=sum(name.startswith("quantized_decomposed.quantize") for name in names),
        output_grids=_output_grids(quantized),
        converted_code=converted.code,
        code=quantized.graph_module.code,
        rewrites=applied,
        warnings=tuple(warnings),
        left_in_float=_left_in_float(program, params),
    )
    job.write_json("quantize.json", facts)
    graphs.save_graph(quantized, job.outputs / "quantized.pt2")


def _traced_and_evaluated(module: GraphModule, program: ExportedProgram, job: Job) -> GraphModule:
    """The `rewrite` check holds these outputs against the float model's."""
    samples = job.inputs["inputs.samples"]
    traced = graphs.runnable(tracing.export(module, next(graphs.as_arguments(program, read_samples(samples)))))
    outputs = evaluate(traced, graphs.as_arguments(program, read_with_progress(job, samples)))
    save_outputs(job.outputs / "adapted.npz", outputs)
    return traced


class _Calibration:
    """The samples to calibrate on, and what can be told about them as they pass."""

    def __init__(self, job: Job, program: ExportedProgram) -> None:
        given = job.inputs.get("calibration.samples")
        example = islice(read_samples(job.inputs["inputs.samples"]), 1)
        self._samples = read_with_progress(job, given, "calibration samples") if given else example
        self._program = program
        self._first: list[torch.Tensor] = []
        self._count = 0
        self._varies = False

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for leaves in self._samples:
            self._count += 1
            tensors = [leaf for leaf in leaves if torch.is_tensor(leaf) and leaf.is_floating_point()]
            self._first = self._first or copied(tensors)
            self._varies = self._varies or not all(map(torch.equal, tensors, self._first))
            yield from graphs.as_arguments(self._program, [leaves])

    def warnings(self) -> Iterator[str]:
        if self._varies or not self._first:
            return
        if all(tensor.numel() > 1 and tensor.float().min() == tensor.float().max() for tensor in self._first):
            yield "the calibration data is constant, so the ranges will fit nothing else"
        elif self._count > 1:
            yield f"all {self._count} calibration samples are the same"


@contextlib.contextmanager
def _naming_non_finite_weights(program: ExportedProgram) -> Iterator[None]:
    """The observers fail on such a weight, or on what is computed from it, with a message that names nothing."""
    try:
        yield
    except (RuntimeError, ValueError, AssertionError, OverflowError) as error:
        weights = graphs.non_finite_weights(program)
        if with_nan := [one for one in weights if one.nans]:
            names = ", ".join(map(str, with_nan[:5]))
            raise DataError(f"the model cannot be quantized, since its weights hold NaN: {names}") from error
        if weights:
            names = ", ".join(map(str, weights[:5]))
            raise UserError(f"{error}; these weights are not finite: {names}") from error
        raise


def _quantize(module: GraphModule, calibration: _Calibration, params: Quantize) -> GraphModule:
    quantizer = lowering.create_quantizer(compile_specs.for_dialect(params.dialect))
    for rule in params.rules:
        if rule.must_match:
            _require_module(rule, module)
        _apply(rule, quantizer)
    with faster_passes():
        converted = lowering.quantize(quantizer, module, calibration, params.qat, params.fold)
        DuplicateDynamicQuantChainPass()(converted)
    return converted


def _left_in_float(program: ExportedProgram, params: Quantize) -> tuple[str, ...]:
    found = []
    for _, node in graphs.all_nodes(program.graph_module):
        calls = (node.meta.get("nn_module_stack") or {}).values()
        names = {"module_name": {path for path, _ in calls}, "module_type": {kind for _, kind in calls}}
        rules = [rule for rule in params.rules if rule.module.replace(":", ".") in names.get(rule.scope, ())]
        if rules and rules[-1].scheme is None and (origin := graphs.origin(node)):
            found.append(origin)
    return tuple(found)


def _require_module(rule: QuantizeRule, module: GraphModule) -> None:
    """The quantizer would pass over a misspelt name in silence."""
    stacks = (node.meta.get("nn_module_stack") or {} for _, node in graphs.all_nodes(module))
    calls = [call for stack in stacks for call in stack.values()]
    known = {path for path, _ in calls} if rule.scope == "module_name" else {kind for _, kind in calls}
    if rule.module and (wanted := rule.module.replace(":", ".")) not in known:
        raise DataError(
            f"Quantization names {wanted}, but no operator is in such a module.{suggestion(wanted, known - {''})}"
        )


def _apply(rule: QuantizeRule, quantizer: arm_quantizer.TOSAQuantizer) -> None:
    scheme = rule.scheme
    config = scheme and getattr(arm_quantizer, CONFIG_MAKERS[scheme.precision])(**scheme.arguments)
    match rule.scope:
        case "global":
            quantizer.set_global(config)
        case "io":
            quantizer.set_io(config)
        case "module_name":
            quantizer.set_module_name(rule.module, config)
        case "module_type":
            # The quantizer goes by a class's name alone, and a model's own classes cannot be imported here.
            home, _, name = rule.module.partition(":")
            quantizer.set_module_type(type(name, (), {"__module__": home, "__qualname__": name}), config)


def _collapsed_ranges(converted: GraphModule) -> Iterator[str]:
    varying = set(converted.graph.find_nodes(op="placeholder"))  # A constant's range may well be zero.
    for node in converted.graph.nodes:
        if not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
    collapsed = [
        graphs.origin(node.args[0]) or node.args[0].name
        for node in converted.graph.nodes
        if node in varying
        and node.target == torch.ops.quantized_decomposed.quantize_per_tensor.default
        and node.args[5] == torch.int8
        and node.args[1] <= _NARROWEST_INT8_SCALE
    ]
    if collapsed:
        names = ", ".join(list(dict.fromkeys(collapsed))[:5])
        yield f"the range of {names} collapsed: calibration saw next to nothing but zeros"


def _output_grids(program: ExportedProgram) -> tuple[Grid | None, ...]:
    outputs = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    return tuple(
        graphs.grid_of(node) for node, spec in outputs if spec.kind == OutputKind.USER_OUTPUT and node is not None
    )
