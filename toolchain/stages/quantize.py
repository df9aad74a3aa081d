"""quantize: a float graph to a quantized one, and that graph's outputs."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import chain, islice

import torch
from executorch.backends.transforms.duplicate_dynamic_quant_chain import DuplicateDynamicQuantChainPass
from torch.export import ExportedProgram
from torch.fx import GraphModule

from toolchain.checks.outputs import save_outputs
from toolchain.engine.job import Job
from toolchain.internals import lowering
from toolchain.internals.speedups import tracing
from toolchain.internals.speedups.passes import faster_passes
from toolchain.spec.errors import DataError, UserError
from toolchain.spec.params import Quantize
from toolchain.spec.stage_reports import AppliedRewrite, Quantized
from toolchain.stages import rewrites
from toolchain.stages.common import graphs
from toolchain.stages.common.output_kinds import user_outputs
from toolchain.stages.common.samples import evaluate, read_samples, read_with_progress
from toolchain.stages.quantization import masks, rules, unrounded
from toolchain.stages.quantization.bias_correction import correct_bias
from toolchain.stages.quantization.calibration import Calibration, calibration_samples
from toolchain.stages.quantization.equalization import equalize
from toolchain.stages.quantization.tables import narrow_coarse_layer_norms, narrow_tables
from toolchain.stages.quantization.ties import rounding_ties_as_tosa

_NARROWEST_INT8_SCALE = 2**-16
_SAMPLES_FOR_STATISTICS = 64


def run(job: Job) -> None:
    params = job.params(Quantize)
    program = graphs.load_graph(job.inputs["graph.pt2"])
    converted, warnings = (
        graphs.runnable(program),
        ["the model came quantized, so there is no float model to hold it against"],
    )
    applied: tuple[AppliedRewrite, ...] = ()
    overflows: tuple[str, ...] = ()
    growing: tuple[str, ...] = ()
    unrounded_fault = None
    if not any(graphs.is_quantization(node) for _, node in graphs.all_nodes(converted)):
        if applied := rewrites.apply(rewrites.for_the_npu(params), converted):
            converted = _traced_and_evaluated(converted, program, job)
        calibration = Calibration(job, program, has_streams=params.streams)
        extremes = calibration.state.extremes(converted, read_samples(job.inputs["inputs.samples"]))
        reach = calibration.state.reach(
            converted, lambda: chain(calibration_samples(job), read_samples(job.inputs["inputs.samples"]))
        )
        with _naming_non_finite_weights(program):
            converted = quantize(converted, program, calibration, params)
        graphs.restore_origins(program.graph_module, converted)
        applied += tuple(AppliedRewrite("slow_state_in_16_bits", node) for node in calibration.widened)
        applied += tuple(AppliedRewrite("layer_norm_of_small_variance", node) for node in calibration.narrowed)
        overflows = tuple(calibration.state.overflows(extremes))
        growing, unrounded_fault = tuple(calibration.state.growing(reach, extremes)), calibration.unrounded_fault
        warnings = [*calibration.warnings(), *_collapsed_ranges(converted)]

    calls = read_with_progress(job, job.inputs["inputs.samples"])
    with rounding_ties_as_tosa(converted) if params.rewrites else contextlib.nullcontext():
        save_outputs(job.outputs / "quantized.npz", evaluate(converted, program.call_spec.in_spec, calls))
    # After the outputs were taken, so that `lowering` holds these rewrites to account too.
    applied += rewrites.apply(rewrites.AFTER_QUANTIZATION if params.rewrites else (), converted)
    example = next(graphs.as_arguments(program, read_samples(job.inputs["inputs.samples"])))
    quantized = tracing.export(tracing.ready_to_export(converted), example)
    names = (graphs.operator_name(node) or "" for _, node in graphs.all_nodes(quantized.graph_module))
    facts = Quantized(
        quantize_nodes=sum(name.startswith("quantized_decomposed.quantize") for name in names),
        output_grids=tuple(map(graphs.grid_of, user_outputs(quantized))),
        converted_code=converted.code,
        code=quantized.graph_module.code,
        rewrites=applied,
        warnings=tuple(warnings),
        state_overflows=overflows,
        growing_states=growing,
        unrounded_fault=unrounded_fault,
        left_in_float=rules.left_in_float(program.graph_module, params),
    )
    job.write_json("quantize.json", facts)
    graphs.save_graph(quantized, job.outputs / "quantized.pt2")


def _traced_and_evaluated(module: GraphModule, program: ExportedProgram, job: Job) -> GraphModule:
    """The `rewrite` check holds these outputs against the float model's."""
    samples = job.inputs["inputs.samples"]
    traced = graphs.runnable(tracing.export_graph(module, next(graphs.as_arguments(program, read_samples(samples)))))
    outputs = evaluate(traced, program.call_spec.in_spec, read_with_progress(job, samples))
    save_outputs(job.outputs / "adapted.npz", outputs)
    return traced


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


def quantize(module: GraphModule, program: ExportedProgram, calibration: Calibration, params: Quantize) -> GraphModule:
    """`module` is the program's own, perhaps rewritten, and is used up."""
    if params.mask is not None:
        if not masks.has_mask(module):
            raise DataError("its .tuning.toml sets `mask`, but no huge constant reaches a softmax; remove that key")
        masks.bring_into_range(module, params.mask)
    if params.equalize:
        equalize(module, islice(calibration.samples(), _SAMPLES_FOR_STATISTICS))
    if params.correct_bias:
        per_channel = all(rule.scheme.arguments.get("is_per_channel") for rule in params.rules if rule.scheme)
        correct_bias(module, islice(calibration.samples(), _SAMPLES_FOR_STATISTICS), per_channel=per_channel)
    if params.narrow_tables:
        narrow_tables(module)
    elif params.rewrites and rules.are_all_16_bits(params):
        calibration.narrowed = narrow_coarse_layer_norms(module, islice(calibration.samples(), _SAMPLES_FOR_STATISTICS))
    # Every NPU has 16 bits, while TOSA has them only as an extension.
    if calibration.state and params.rewrites and params.dialect.npu:
        calibration.find_slow_states(module)
    with faster_passes():
        quantizer = rules.quantizer_for(params, program.graph_module, calibration.widened)
        if params.streams:
            converted = lowering.quantize_with(quantizer, module, _checking_and_calibrating(module, calibration))
        else:
            converted = lowering.quantize(quantizer, module, calibration, params.qat, params.fold)
        DuplicateDynamicQuantChainPass()(converted)
    return converted


def _checking_and_calibrating(module: GraphModule, calibration: Calibration) -> Callable[[GraphModule], None]:
    wanted = calibration.first_outputs(module)

    def calibrate(prepared: GraphModule) -> None:
        with unrounded.without_rounding(prepared):
            calibration.unrounded_fault = unrounded.difference(wanted, calibration.first_outputs(prepared), prepared)
        calibration.run(prepared)

    return calibrate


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
