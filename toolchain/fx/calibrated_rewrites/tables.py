"""Lookup tables are exact in 8 bits, and so do the work of whole chains. In 16 bits they interpolate 513 entries."""

import itertools
from collections.abc import Callable
from typing import Any

from torch.fx import Node

from toolchain.fx import elementwise
from toolchain.fx.editing import on_the_cpu, replace
from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.tables import narrow
from toolchain.fx.quantization.weighted import aten, watch
from toolchain.rules import Found, rewrite

# Beyond this, the entries of a 16-bit table lie further apart than a thirtieth.
_WIDE_RANGE = 8.0


@rewrite("calibration")
def elementwise_chain_rounded_once(calibration: Calibration) -> Found:
    """A chain of elementwise functions of one tensor is rounded after each, and one such as Mish is not quantized."""
    module = calibration.module
    chains = [
        chain
        for chain in elementwise.chains_in(module.graph)
        if (precision := calibration.precision_of(chain.nodes[-1]))
        if chain.has_unknown_operator or (precision != "16a8w" and chain.length > 1)
    ]

    def fuse() -> list[str]:
        like, places = chains[0].nodes[-1].meta["val"], [origin(chain.nodes[-1]) or "" for chain in chains]
        elementwise.fuse(chains)
        on_the_cpu(module.graph, like)
        module.recompile()
        return places

    return fuse if chains else None


@rewrite("calibration")
def hardswish_as_product_in_16_bits(calibration: Calibration) -> Found:
    """A 16-bit hardswish of a wide range is inexact for small values. The table of its gate alone is a straight line."""
    module, targets = calibration.module, (aten.hardswish.default, aten.hardswish_.default)
    nodes = {
        node for node in module.graph.nodes if node.target in targets and calibration.precision_of(node) == "16a8w"
    }
    wide: dict[Node, Callable[[Node], None]] = {}

    def see(source: Node, value: Any) -> None:
        for node in nodes.intersection(source.users):
            if float(value.abs().max()) > _WIDE_RANGE:
                wide[node] = _as_product

    watch(module, itertools.islice(calibration.few_arguments(), 4) if nodes else (), see)

    def multiply() -> list[str]:
        narrow(module, wide)
        return [origin(node) or node.name for node in wide]

    return multiply if wide else None


def _as_product(node: Node) -> None:
    replace(node, lambda x: aten.mul.Tensor(x, aten.hardsigmoid.default(x)), node.args[0])
