"""quantize: a float graph to a quantized one, and that graph's outputs."""

import pkgutil
from typing import Any

import torch
from executorch.backends.arm.quantizer import arm_quantizer
from executorch.backends.transforms.duplicate_dynamic_quant_chain import DuplicateDynamicQuantChainPass
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from toolchain.engine.job import Job
from toolchain.internals import lowering, speedups
from toolchain.spec.facts import Grid, Quantized
from toolchain.spec.recipe import CONFIG_MAKERS, Quantize, QuantizeRule
from toolchain.stages import compile_specs, graphs
from toolchain.stages.arrays import save_outputs
from toolchain.stages.samples import copied, evaluate, read_samples


def run(job: Job) -> None:
    recipe = job.params(Quantize)
    program = graphs.load_graph(job.inputs["graph.pt2"])
    example = next(graphs.as_arguments(program, read_samples(job.inputs["inputs.samples"])))
    calibration: Any = [copied(example)]
    if "calibration.samples" in job.inputs:
        calibration = graphs.as_arguments(program, read_samples(job.inputs["calibration.samples"]))

    quantizer = lowering.create_quantizer(compile_specs.for_dialect(recipe.dialect))
    for rule in recipe.rules:
        _apply(rule, quantizer)
    with speedups.faster_passes():
        converted = lowering.quantize(quantizer, graphs.runnable(program), calibration, recipe.qat, recipe.fold)
        DuplicateDynamicQuantChainPass()(converted)

    samples = graphs.as_arguments(program, read_samples(job.inputs["inputs.samples"]))
    save_outputs(job.outputs / "quantized.npz", evaluate(converted, samples))
    quantized = torch.export.export(speedups.ready_to_export(converted), example, strict=True)
    names = (graphs.operator_name(node) or "" for _, node in graphs.all_nodes(quantized.graph_module))
    facts = Quantized(
        quantize_nodes=sum(name.startswith("quantized_decomposed.quantize") for name in names),
        output_grids=_output_grids(quantized),
        converted_code=converted.code,
        code=quantized.graph_module.code,
    )
    job.write_json("quantize.json", facts)
    graphs.save_graph(quantized, job.outputs / "quantized.pt2")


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
            quantizer.set_module_type(pkgutil.resolve_name(rule.module), config)


def _output_grids(program: ExportedProgram) -> tuple[Grid | None, ...]:
    outputs = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    return tuple(_grid(node) for node, spec in outputs if spec.kind == OutputKind.USER_OUTPUT and node is not None)


def _grid(node: Any) -> Grid | None:
    if isinstance(node, Node) and node.target == torch.ops.quantized_decomposed.dequantize_per_tensor.default:
        return Grid(*node.args[1:5])  # type: ignore[arg-type]
    return None
