"""Graphs that take and give images with their channels last, as a camera does and the NPU works."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from toolchain.fx import graphs
from toolchain.fx.editing import quantized, requantize
from toolchain.internals.lowering import mark_as_quantized
from toolchain.internals.speedups import tracing
from toolchain.program import CHANNELS_FIRST, CHANNELS_LAST

_QUANTIZE = quantized.quantize_per_tensor.default


def with_channels_last(program: ExportedProgram) -> ExportedProgram:
    """Just inside each end, a permutation leads to the model's own order. The backend cancels it against its own."""
    module = graphs.runnable(program)
    inputs, output = module.graph.find_nodes(op="placeholder"), module.graph.output_node()
    for image in filter(_is_image, inputs):
        _permute_input(image)
    for image in filter(_is_image, output.all_input_nodes):
        with module.graph.inserting_before(output):
            output.replace_input_with(image, permuted := _permuted(image, CHANNELS_LAST))
        if graphs.grid_of(image):
            requantize(permuted, output, image.args[1:])
    module.recompile()
    module.validate_inputs = False  # They have other shapes now.
    return tracing.export_graph(module, next(graphs.as_arguments(program, [list(map(_example, inputs))])))


def _permute_input(image: Node) -> None:
    """Quantizing comes first, so that the NPU gets the permutation. It cannot permute unsigned bytes."""
    last, graph = image, image.graph
    while len(last.users) == 1 and graphs.is_quantization(reader := next(iter(last.users))):
        last = reader
        if last.target == _QUANTIZE and last.args[5] != torch.uint8:
            break
    else:
        last = image
    readers = list(last.users)
    with graph.inserting_before(min(readers, default=graph.output_node())):
        if last is image:
            result = _permuted(image, CHANNELS_FIRST)
        else:
            values = graph.call_function(quantized.dequantize_per_tensor.default, (last, *last.args[1:]))
            result = graph.call_function(_QUANTIZE, (_permuted(values, CHANNELS_FIRST), *last.args[1:]))
    for reader in readers:
        reader.replace_input_with(last, result)


def _is_image(node: Node) -> bool:
    return torch.is_tensor(value := node.meta.get("val")) and value.dim() == 4


def _example(node: Node) -> Any:
    if not torch.is_tensor(value := node.meta.get("val")):
        return value
    return torch.zeros(
        [value.shape[axis] for axis in CHANNELS_LAST] if _is_image(node) else value.shape, dtype=value.dtype
    )


def _permuted(node: Node, order: tuple[int, ...]) -> Node:
    permuted = node.graph.call_function(torch.ops.aten.permute_copy.default, (node, list(order)))
    return mark_as_quantized(permuted) if graphs.grid_of(node) else permuted
