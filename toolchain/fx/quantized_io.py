"""Programs that take and give integers, so that no quantize operator runs on the CPU."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from executorch.exir.passes.quantize_io_pass import quantize_input, quantize_output
from torch.export import ExportedProgram

from toolchain.data.calls import Call
from toolchain.fx import graphs
from toolchain.spec.errors import UserError
from toolchain.spec.stage_reports import Grid, Ports

_LIMITS = {dtype: torch.iinfo(dtype) for dtype in (torch.int8, torch.uint8, torch.int16, torch.int32)}


def quantize_ports(methods: list[ExportedProgram]) -> Ports:
    """Positions count on from one method to the next."""
    ports, inputs, outputs = Ports({}, {}), 0, 0
    for method in methods:
        own, signature = _quantize_ports_of(method), method.graph_signature
        ports.inputs.update({inputs + position: grid for position, grid in own.inputs.items()})
        ports.outputs.update({outputs + position: grid for position, grid in own.outputs.items()})
        inputs, outputs = inputs + len(signature.user_inputs), outputs + len(signature.user_outputs)
    return ports


def _quantize_ports_of(program: ExportedProgram) -> Ports:
    """Takes out the operators that quantize the inputs and dequantize the outputs; an integer tensor has none."""
    ports, signature = Ports({}, {}), program.graph_signature
    nodes = {node.name: node for node in program.graph.nodes}
    for position, name in enumerate(signature.user_inputs):
        if name in nodes and nodes[name].users and _is_float(nodes[name]):
            if len(nodes[name].users) > 1 or not graphs.is_quantization(next(iter(nodes[name].users))):
                raise UserError(f"quantized_io: the input {name} is read in float, or at more than one scale")
            ports.inputs[position] = Grid(*quantize_input(program, position)[:4])
    first = len(signature.output_specs) - len(signature.user_outputs)
    for position, node in enumerate(program.graph.output_node().args[0][first:]):
        if _is_float(node):
            if not graphs.grid_of(node):
                raise UserError(f"quantized_io: output {position} is computed in float")
            ports.outputs[position] = Grid(*quantize_output(program, first + position)[:4])
    for spec, node in zip(signature.output_specs, program.graph.output_node().args[0], strict=True):
        spec.arg.name = getattr(node, "name", spec.arg.name)
    program.graph_module.recompile()
    return ports


def _is_float(node: Any) -> bool:
    value: Any = getattr(node, "meta", {}).get("val")
    return torch.is_tensor(value) and bool(value.is_floating_point())


def quantize_inputs(samples: Iterable[list[Any]], ports: Ports) -> Iterator[list[Any]]:
    """Quantizes the inputs as firmware has to, with the arithmetic of the operator that was taken out."""
    for sample in samples:
        values = [
            quantize_value(leaf, ports.inputs[at]) if at in ports.inputs else leaf for at, leaf in enumerate(sample)
        ]
        yield sample.with_values(values) if isinstance(sample, Call) else values


def dequantize_outputs(outputs: list[Any], ports: Ports) -> list[Any]:
    grids = map(ports.outputs.get, range(len(outputs)))
    return [
        (value.float() - grid.zero_point) * grid.scale if grid else value
        for value, grid in zip(outputs, grids, strict=True)
    ]


def quantize_value(value: torch.Tensor, grid: Grid) -> torch.Tensor:
    dtype = next(dtype for dtype, limits in _LIMITS.items() if limits.min <= grid.low and grid.high <= limits.max)
    return torch.clamp(torch.round(value * (1.0 / grid.scale)) + grid.zero_point, grid.low, grid.high).to(dtype)
