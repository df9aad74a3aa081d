"""Our rules for precision, as settings of Arm's quantizer."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from executorch.backends.arm.quantizer import arm_quantizer
from executorch.backends.arm.quantizer.arm_quantizer_utils import NodeFinder
from torch.fx import GraphModule, Node

from toolchain.backends import compile_specs
from toolchain.fx import graphs
from toolchain.fx.quantization.layers import checked_names, name_of, precisions_of
from toolchain.fx.quantization.ranges import with_ranges
from toolchain.internals import lowering
from toolchain.spec.errors import DataError, suggestion
from toolchain.spec.params import CONFIG_MAKERS, Quantize, QuantizeRule, Scheme

_MATMULS = (torch.ops.aten.matmul.default, torch.ops.aten.bmm.default, torch.ops.aten.mm.default)


class _Finder(NodeFinder):
    """The quantizer asks before and after its decompositions, some of which drop their nodes' origins."""

    def __init__(self, original: GraphModule, is_wanted: Callable[[Node], bool]) -> None:
        self._original, self._is_wanted = original, is_wanted

    def find_nodes(self, model: GraphModule) -> Iterator[Node]:
        graphs.restore_origins(self._original, model)
        return filter(self._is_wanted, model.graph.nodes)


def quantizer_for(
    params: Quantize, original: GraphModule, widened: list[str], stays_float: Callable[[Node], bool] | None
) -> Any:
    """`original` is the float graph, of which a copy is quantized. Any rule but the global one overrides `widened`."""
    quantizer = lowering.create_quantizer(compile_specs.for_dialect(params.dialect))
    for rule in params.rules:
        if rule.must_match:
            _require_module(rule, original)
        config = rule.scheme and _config(rule.scheme, params)
        match rule.scope:
            case "global":
                quantizer.set_global(config)
                if widened and rule.scheme:
                    wide = _config(Scheme("16a8w", rule.scheme.arguments | {"epsilon": 2**-16}), params)
                    quantizer.quantizer.set_node_finder(
                        wide, _Finder(original, lambda node: graphs.origin(node) in widened)
                    )
            case "io":
                quantizer.set_io(config)
            case "module_name":
                quantizer.set_module_name(rule.module, config)
            case "module_type":
                # The quantizer goes by a class's name alone, and a model's own classes cannot be imported here.
                home, _, name = rule.module.partition(":")
                quantizer.set_module_type(type(name, (), {"__module__": home, "__qualname__": name}), config)
            case "layers":
                quantizer.quantizer.set_node_finder(config, _Finder(original, _is_among(rule.layers, original)))
            case "matmul":
                narrow = _config(Scheme("int8"), params).input_activation
                config = dataclasses.replace(config, input_activation=narrow)  # type: ignore[type-var]
                quantizer.quantizer.set_node_finder(config, _Finder(original, lambda node: node.target in _MATMULS))
    if stays_float:
        quantizer.quantizer.set_node_finder(None, _Finder(original, stays_float))
    return quantizer


def has_matmul(module: GraphModule) -> bool:
    """Attention and einsum become matrix products before they are quantized."""
    hidden = (torch.ops.aten.scaled_dot_product_attention.default, torch.ops.aten.einsum.default)
    return any(node.target in (*_MATMULS, *hidden) for node in module.graph.nodes)


def left_in_float(original: GraphModule, params: Quantize) -> tuple[str, ...]:
    return tuple(origin for origin, precision in precisions_of(original, params).items() if precision is None)


def _config(scheme: Scheme, params: Quantize) -> Any:
    return with_ranges(getattr(arm_quantizer, CONFIG_MAKERS[scheme.precision])(**scheme.arguments), params.ranges)


def _is_among(wanted: tuple[str, ...], original: GraphModule) -> Callable[[Node], bool]:
    names, chosen = checked_names(original, wanted), set(wanted)
    return lambda node: name_of(node, names) in chosen


def _require_module(rule: QuantizeRule, module: GraphModule) -> None:
    """The quantizer would pass over a misspelt name in silence."""
    stacks = (node.meta.get("nn_module_stack") or {} for _, node in graphs.all_nodes(module))
    calls = [call for stack in stacks for call in stack.values()]
    known = {path for path, _ in calls} if rule.scope == "module_name" else {kind for _, kind in calls}
    if rule.module and (wanted := rule.module.replace(":", ".")) not in known:
        raise DataError(
            f"Quantization names {wanted}, but no operator is in such a module.{suggestion(wanted, known - {''})}"
        )
